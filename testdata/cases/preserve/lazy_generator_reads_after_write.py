import torch
import torch.nn.functional as F
from torch import nn


def main():
    f = nn.Linear(3, 3)
    feats = [f(torch.randn(3)) for _ in range(2)]
    shifted = (t + 1 for t in feats)
    h = feats[0]
    h *= 3.0
    out = sum(shifted) + h
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
