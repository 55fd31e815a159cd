import torch
import torch.nn.functional as F
from torch import nn


class Shift:
    def __call__(self, t: torch.Tensor):
        t += 1.0
        return t


def make(name):
    return globals()[name]()


def main():
    f = nn.Linear(3, 3)
    h = f(torch.randn(3))
    y = make("Shift")(h) + h
    y.pow(2).sum().backward()
    return y, [p.grad for p in f.parameters()]
