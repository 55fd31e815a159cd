import torch
import torch.nn.functional as F
from torch import nn
import copy


class State:
    def __init__(self, h):
        self.h = h


def main():
    f = nn.Linear(3, 3)
    a = State(f(torch.randn(3)))
    b = State.__new__(State)
    b.__dict__.update(a.__dict__)
    a.h += 1.0
    out = a.h + b.h
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
