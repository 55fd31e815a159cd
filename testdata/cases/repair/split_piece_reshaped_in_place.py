"""`unsqueeze_` is a write too, and the outputs of `split` refuse it."""
import torch
from torch import nn


def grid(boxes):
    x, y = torch.split(boxes, 1, dim=-1)
    x = x.unsqueeze_(-1)  # culprit
    return x.expand(-1, 2, 2) * y[..., None]


def main():
    layer = nn.Linear(3, 2)
    out = grid(layer(torch.randn(4, 3)))
    out.sum().backward()
    return out, layer.weight.grad
