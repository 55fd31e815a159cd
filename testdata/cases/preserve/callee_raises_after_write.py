import torch
import torch.nn.functional as F
from torch import nn


class Done(Exception):
    def __init__(self, state):
        self.state = state


def refine(h, step):
    h += step
    if h.abs().sum() > 0:
        raise StopIteration
    return h


def main():
    f = nn.Linear(3, 3)
    h = f(torch.randn(3))
    try:
        h = refine(h, torch.ones(3))
    except StopIteration:
        pass
    h.pow(2).sum().backward()
    return h, [p.grad for p in f.parameters()]
