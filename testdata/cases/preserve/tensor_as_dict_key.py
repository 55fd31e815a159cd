import torch
import torch.nn.functional as F
from torch import nn


def main():
    f = nn.Linear(3, 3)
    h = f(torch.randn(3))
    weights = {h: 2.0}
    h += 1.0
    out = h * weights.get(h, 1.0)
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
