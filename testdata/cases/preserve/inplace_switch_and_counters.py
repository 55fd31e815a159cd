from collections import defaultdict
import torch
import torch.nn as nn

class DropPath(nn.Module):
    def __init__(self, keep, inplace=False):
        super().__init__()
        self.keep, self.inplace, self.calls = keep, inplace, 0

    def forward(self, x):
        self.calls += 1  # leave
        gate = x.new_empty(x.size(0), 1).bernoulli_(self.keep)
        if self.inplace:
            x.mul_(gate)  # leave
            return x
        return x * gate


def main():
    net = nn.Sequential(nn.Linear(3, 2), DropPath(0.6))
    counts = defaultdict(int)
    counts["train"] += 1  # leave
    y = net(torch.randn(6, 3))
    y.sum().backward()
    return y, dict(counts), net[0].weight.grad
