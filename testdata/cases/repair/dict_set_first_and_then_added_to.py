"""The first entry under a key is a saved result."""
import torch
from torch import nn


def pooled(layer, x, keys):
    totals = {}
    for key in keys:
        hidden = torch.relu(layer(x))
        if key not in totals:
            totals[key] = hidden
        else:
            totals[key] += hidden  # suspect
    return totals


def main():
    layer = nn.Linear(3, 3)
    globals()["".join(["poo", "led"])](layer, torch.randn(4, 3), "aa")["a"].sum().backward()
    return layer.weight.grad
