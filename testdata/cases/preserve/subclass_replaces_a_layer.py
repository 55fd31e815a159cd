"""A subclass puts an identity in the place of a layer."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.l = nn.Linear(3, 3)
        self.norm = nn.LayerNorm(3)

    def forward(self, x):
        h = self.l(x)
        y = self.norm(h)
        y += 1
        return y + h


class Plain(Net):
    def __init__(self):
        super().__init__()
        self.norm = nn.Identity()


def main():
    return Plain()(torch.randn(2, 3))
