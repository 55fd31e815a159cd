"""The result has more alternatives than are kept apart, and only a late one is saved."""
import torch
from torch import nn


def block(x, layer, kind):
    y = layer(x)
    if kind == "a":
        y = y + 1
    elif kind == "b":
        y = y + 2
    elif kind == "c":
        y = y + 3
    elif kind == "d":
        y = y + 4
    elif kind == "e":
        y = torch.sigmoid(y)
    elif kind == "f":
        y = y + 6
    elif kind == "g":
        y = y + 7
    elif kind == "h":
        y = y + 8
    elif kind == "i":
        y = y + 9
    y += x  # suspect
    return y


def main():
    layer = nn.Linear(3, 3)
    globals()["".join(["blo", "ck"])](torch.randn(2, 3), layer, "e").sum().backward()
    return layer.weight.grad
