"""A custom backward scales its saved slope, and the graph is used twice."""
import torch


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(2 * x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        (slope,) = ctx.saved_tensors
        slope *= grad  # suspect
        return slope


def main():
    x = torch.randn(3, requires_grad=True)
    y = (3 * Square.apply(x)).sum()
    y.backward(retain_graph=True)
    y.backward()
    return x.grad
