"""A slice of a parameter is transposed in place. Only that view changes, so it can be rebound."""

import torch
from torch import nn


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(4, 3))

    def forward(self, x):
        patches = self.table[1:]
        patches.transpose_(0, 1)  # culprit
        return x @ patches + self.table[0]


def main():
    net = Positions()
    out = net(torch.randn(2, 3))
    out.pow(2).sum().backward()
    return out, net.table.grad
