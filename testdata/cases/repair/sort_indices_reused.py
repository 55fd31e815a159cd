import torch
import torch.nn.functional as F
from torch import nn


def main():
    f = nn.Linear(3, 4)
    top, idx = f(torch.randn(2, 3)).topk(2)
    idx += 1  # culprit
    out = top + idx
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
