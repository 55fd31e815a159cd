"""The caller knows the function by another name, and reads its argument again."""

import torch
from torch import nn
from pkg import scale

h = nn.Linear(3, 3)(torch.ones(3))


def main():
    return scale(h) + h
