"""What a backward computes with another Function is its own to overwrite."""
import torch


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.exp()
        ctx.save_for_backward(x, y)
        return y

    @staticmethod
    def backward(ctx, grad):
        slope = Exp.apply(ctx.saved_tensors[0])
        slope.mul_(grad)
        return slope


def main():
    x = torch.randn(3, requires_grad=True)
    Exp.apply(x).sum().backward()
    return x.grad
