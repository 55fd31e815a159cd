import torch
import torch.nn.functional as F
from torch import nn


def main():
    f = nn.Linear(3, 4)
    best, idx = f(torch.randn(2, 3)).max(1)
    idx[best < 9] = 0  # culprit
    out = best + idx
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
