"""The old signature of `addmm` puts the factors before the matrices, which it saves."""
import torch
from torch import nn


def main():
    layer = nn.Linear(3, 3)
    x = layer(torch.randn(4, 3))
    distances = torch.ones(4, 4).addmm(1, -2, x, x.t())
    x *= 2  # culprit
    (distances.sum() + x.sum()).backward()
    return layer.weight.grad
