"""The generator saves its tensor only after the consumer has written it."""
import torch
from torch import nn


def stages(layer, x):
    hidden = layer(x)
    yield hidden
    yield hidden * hidden


def main():
    layer = nn.Linear(3, 3)
    produced = stages(layer, torch.randn(2, 3))
    first = next(produced)
    first += 1
    out = next(produced)
    out.sum().backward()
    return out, layer.weight.grad
