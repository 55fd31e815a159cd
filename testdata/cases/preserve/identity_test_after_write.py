import torch
import torch.nn.functional as F
from torch import nn


def main():
    f = nn.Linear(3, 3)
    x = f(torch.randn(3))
    h = x
    h += 1.0
    out = h if h is x else h * 2
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
