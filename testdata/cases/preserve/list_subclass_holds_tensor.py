import torch
import torch.nn.functional as F
from torch import nn


class Trace(list):
    def total(self):
        return sum(self)


def main():
    f, trace = nn.Linear(3, 3), Trace()
    h = f(torch.randn(3))
    trace.append(h)
    h += 1.0
    y = h + trace.total()
    y.pow(2).sum().backward()
    return y, [p.grad for p in f.parameters()]
