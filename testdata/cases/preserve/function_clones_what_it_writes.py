import torch
import torch.nn as nn

class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, v):
        ctx.save_for_backward(v)
        return (v > 0).float()

    @staticmethod
    def backward(ctx, g):
        (v,) = ctx.saved_tensors
        g = g.clone()
        g[v.abs() > 0.5] = 0  # leave
        return g


def main():
    fc = nn.Linear(3, 4)
    s = Spike.apply(fc(torch.randn(5, 3)))
    s *= 2
    s.sum().backward()
    return s, fc.weight.grad
