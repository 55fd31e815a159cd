"""The context manager drops the graph."""

import torch
from torch import nn


class Tape:
    def __init__(self):
        self.terms = []

    def __enter__(self):
        return self

    def __exit__(self, *a):
        self.terms = []


net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
opt = torch.optim.SGD(net.parameters(), 0.1)
tape = Tape()
for i in range(4):
    with tape:
        tape.terms.append(net(torch.randn(3)).pow(2).sum())
        sum(tape.terms).backward()
    opt.step()


def main():
    return net[0].weight
