"""A list holds the very view that is then reshaped in place, so it sees the new shape."""

import torch
from torch import nn


def main():
    net = nn.Linear(3, 3)
    h = net(torch.randn(4, 3))
    first, second = h[0], h[1]
    rows = [first.float()]
    first.unsqueeze_(0)
    second.unsqueeze_(0)  # rewrite
    (rows[0].sum() + second.sum() + h.sum()).backward()
    return rows, second, net.weight.grad
