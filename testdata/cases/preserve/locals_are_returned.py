import torch
import torch.nn.functional as F
from torch import nn


def step(f, x):
    raw = f(x)
    h = raw
    h += 1.0
    return locals()


def main():
    f = nn.Linear(3, 3)
    out = step(f, torch.randn(3))["raw"]
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
