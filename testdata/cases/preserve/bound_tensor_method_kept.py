import torch
import torch.nn.functional as F
from torch import nn


def main():
    f = nn.Linear(3, 3)
    h = f(torch.randn(3))
    get = h.sum
    h += 1.0
    y = h + get()
    y.pow(2).sum().backward()
    return y, [p.grad for p in f.parameters()]
