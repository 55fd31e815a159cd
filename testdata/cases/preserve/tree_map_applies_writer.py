import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_map


def scale(t: torch.Tensor):
    t *= 0.5
    return t


def main():
    f = nn.Linear(3, 3)
    outs = {"a": f(torch.randn(3))}
    tree_map(scale, outs)
    y = outs["a"]
    y.pow(2).sum().backward()
    return y, [p.grad for p in f.parameters()]
