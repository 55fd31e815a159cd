import torch
import torch.nn.functional as F
from torch import nn


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.x = x.detach()
        return x * 2
    @staticmethod
    def backward(ctx, g):
        return g * ctx.x


def main():
    f = nn.Linear(3, 3)
    h = f(torch.randn(3))
    y = Cube.apply(h)
    h += 1.0
    out = y + h
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
