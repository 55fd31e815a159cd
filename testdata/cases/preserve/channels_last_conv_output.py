import torch
import torch.nn.functional as F
from torch import nn


def main():
    f = nn.Conv2d(3, 4, 1)
    h = f(torch.randn(2, 5, 5, 3).permute(0, 3, 1, 2))
    h.masked_fill_(h > 1, 0.0)
    out = F.dropout(h, 0.5)
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
