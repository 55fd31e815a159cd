import torch
import torch.nn.functional as F
from torch import nn
import numpy as np


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.f, self.g = nn.Linear(3, 3), nn.Linear(3, 1)
        self.register_buffer("pos", torch.tensor(np.sin(np.arange(3) / 10.0)))
    def forward(self, x):
        h = self.f(x)
        h += self.pos
        return self.g(h)


def main():
    net = Net()
    out = net(torch.randn(2, 3))
    out.pow(2).sum().backward()
    return out, [p.grad for p in net.parameters()]
