import torch
import torch.nn.functional as F
from torch import nn


def main():
    f = nn.Linear(3, 3)
    raw = f(torch.randn(3))
    try:
        with torch.enable_grad():
            h = raw
            h += 1.0
            if h.sum() > -100:
                raise ValueError(raw)
    except ValueError as e:
        y = e.args[0] + h
    y.pow(2).sum().backward()
    return y, [p.grad for p in f.parameters()]
