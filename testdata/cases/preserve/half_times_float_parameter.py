import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.f, self.g = nn.Linear(3, 3).half(), nn.Linear(3, 1).half()
        self.scale = nn.Parameter(torch.ones(3))
    def forward(self, x):
        h = self.f(x.half())
        h *= self.scale
        return self.g(h)


def main():
    net = Net()
    out = net(torch.randn(2, 3))
    out.pow(2).sum().backward()
    return out, [p.grad for p in net.parameters()]
