import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True), nn.Linear(3, 3))
    def forward(self, x):
        taps = []
        for name, layer in self.features._modules.items():
            x = layer(x)
            if name in ("0", "2"):
                taps.append(x)
        return sum(taps)


def main():
    net = Net()
    out = net(torch.randn(4, 3))
    out.pow(2).sum().backward()
    return out, [p.grad for p in net.parameters()]
