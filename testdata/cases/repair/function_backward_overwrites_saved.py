import torch
import torch.nn as nn

class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        x, = ctx.saved_tensors
        x.mul_(2)  # culprit
        return grad * x


def main():
    fc = nn.Linear(3, 2)
    h = torch.tanh(fc(torch.randn(4, 3)))
    loss = Square.apply(h).sum()
    loss.backward()
    return loss, fc.weight.grad
