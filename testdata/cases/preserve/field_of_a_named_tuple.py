"""The field cannot be assigned to."""

import torch
from torch import nn
from typing import NamedTuple


class O(NamedTuple):
    h: torch.Tensor


def f(net, x):
    o = O(net(x))
    o.h.mul_(2)
    o.h[0] = 1
    return o.h


def main():
    return f(nn.Linear(3, 3), torch.ones(3))
