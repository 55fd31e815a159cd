import torch
import torch.nn.functional as F
from torch import nn


def memoize(fn):
    seen = {}
    def wrapper(n):
        if n not in seen:
            seen[n] = fn(n)
        return seen[n]
    return wrapper
@memoize


def table(n):
    return torch.linspace(0, 1, n)


def main():
    f = nn.Linear(3, 3)
    bias = table(3)
    bias += f(torch.randn(3))
    out = bias + table(3)
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
