"""The probabilities travel in a `collections.namedtuple`."""
from collections import namedtuple

import torch

Heads = namedtuple("Heads", "probs, value")


def heads(x):
    return Heads(torch.softmax(x, -1), value=x.sum())


def main():
    x = torch.randn(2, 3, requires_grad=True)
    out = heads(x)
    out.probs[:, 0] = 0  # culprit
    (out.probs.pow(2).sum() + out.value).backward()
    return x.grad
