import torch
from torch import nn


class Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(4, 3))

    def forward(self, x):
        patches = self.table[1:]
        patches = patches.transpose(0, 1)
        return x @ patches + self.table[0]


def main():
    net = Positions()
    out = net(torch.randn(2, 3))
    out.pow(2).sum().backward()
    return out, net.table.grad
