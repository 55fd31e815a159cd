import torch
import torch.nn.functional as F
from torch import nn


class Capture:
    def __init__(self, layer):
        self.layer, self.seen = layer, []
    def __enter__(self):
        self.handle = self.layer.register_forward_hook(lambda m, i, o: self.seen.append(o))
        return self
    def __exit__(self, *exc):
        self.handle.remove()


def main():
    net = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True), nn.Linear(3, 3))
    with Capture(net[0]) as cap:
        out = net(torch.randn(4, 3))
    out = out + cap.seen[0]
    out.pow(2).sum().backward()
    return out, [p.grad for p in net.parameters()]
