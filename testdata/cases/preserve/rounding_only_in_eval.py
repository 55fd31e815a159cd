import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.f = nn.Linear(3, 3)
    def forward(self, x):
        p = torch.sigmoid(self.f(x))
        if not self.training:
            p[:, :2] *= 8
        return p


def main():
    net = Net()
    out = net(torch.randn(4, 3))
    out.pow(2).sum().backward()
    return out, [p.grad for p in net.parameters()]
