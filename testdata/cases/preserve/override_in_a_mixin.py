"""A mixin makes the method an identity."""

import torch
from torch import nn


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.l = nn.Linear(3, 3)

    def post(self, h):
        return h * 2

    def forward(self, x):
        h = self.l(x)
        y = self.post(h)
        y += x
        return y + h


class NoPost:
    def post(self, h):
        return h


class Net(NoPost, Base):
    pass


def main():
    return Net()(torch.randn(2, 3))
