import torch
import torch.nn.functional as F
from torch import nn
from operator import attrgetter


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.f, self.act = nn.Linear(3, 3), nn.ReLU(inplace=True)
    def forward(self, x):
        return self.act(self.f(x))


def main():
    net, seen = Net(), []
    attrgetter("f")(net).register_forward_hook(lambda m, i, o: seen.append(o))
    out = net(torch.randn(4, 3)) + seen[0]
    out.pow(2).sum().backward()
    return out, [p.grad for p in net.parameters()]
