"""With the projection replaced from outside, the write reaches a tensor that is read later."""
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(3, 3)

    def forward(self, x):
        h = x * 2
        y = self.project(h)
        y += 1
        return y + h


def stripped():
    block = Block()
    block.project = nn.Identity()
    return block


def main():
    x = torch.randn(2, 3, requires_grad=True)
    y = globals()["".join(["strip", "ped"])]()(x)
    y.sum().backward()
    return y, x.grad
