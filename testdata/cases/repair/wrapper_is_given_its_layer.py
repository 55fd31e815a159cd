"""Only the code that builds the wrapper shows that its layer ends in a sigmoid."""
import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        y = self.inner(x)
        y += x  # culprit
        return y


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Residual(nn.Sequential(nn.Linear(3, 3), nn.Sigmoid()))

    def forward(self, x):
        return self.block(x)


def main():
    net = globals()["".join(["N", "et"])]()
    net(torch.randn(2, 3)).sum().backward()
    return [each.grad for each in net.parameters()]
