"""The base is subscripted."""

import torch
from torch import nn
from typing import Generic, TypeVar

T = TypeVar("T")


class Base(nn.Module, Generic[T]):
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


class Net(Base[int]):
    def post(self, h):
        return h


def main():
    return Net()(torch.randn(2, 3))
