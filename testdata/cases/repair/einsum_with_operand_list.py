import torch
import torch.nn.functional as F
from torch import nn


def main():
    f = nn.Linear(3, 3)
    a, b = f(torch.randn(2, 3)), f(torch.randn(2, 3))
    out = torch.einsum("ij,kj->ik", [a, b])
    a += 1.0  # culprit
    out = out + a.sum()
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
