import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


def main():
    f = nn.Linear(3, 3)
    x = f(torch.randn(2, 3))
    x += checkpoint(lambda t: (t + 1).sin(), x, use_reentrant=True)  # culprit
    x.pow(2).sum().backward()
    return x, [p.grad for p in f.parameters()]
