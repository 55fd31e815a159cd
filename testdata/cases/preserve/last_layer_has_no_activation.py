"""Every layer but the last is followed by a ReLU, so the result that is written is not saved."""

import torch
from torch import nn


class Mlp(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.depth = depth
        hidden = [width] * (depth - 1)
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in zip([3] + hidden, hidden + [2]))

    def forward(self, x):
        for i, layer in enumerate(self.layers):
            x = layer(x).relu() if i < self.depth - 1 else layer(x)
        x += 1.0  # rewrite
        return x


def main():
    net = Mlp(4, int(torch.tensor(3)))
    out = net(torch.randn(5, 3))
    out.pow(2).sum().backward()
    return out, [p.grad for p in net.parameters()]
