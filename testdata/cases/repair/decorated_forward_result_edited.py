import torch
import torch.nn.functional as F
from torch import nn


def timed(fn):
    def wrapper(*a, **k):
        return fn(*a, **k).tanh()
    return wrapper
@timed


def head(f, x):
    return f(x)


def main():
    f = nn.Linear(3, 3)
    y = head(f, torch.randn(2, 3))
    y *= 2  # culprit
    y.pow(2).sum().backward()
    return y, [p.grad for p in f.parameters()]
