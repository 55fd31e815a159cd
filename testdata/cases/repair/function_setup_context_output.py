import torch
import torch.nn as nn

class TruncExp(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x.clamp(max=5).exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0]


def render(field, pts):
    sigma = TruncExp.apply(field(pts))
    sigma[pts[:, 0] < 0] = 0.5  # culprit
    return 1 - torch.exp(-sigma)


def main():
    field = nn.Linear(3, 1)
    alpha = render(field, torch.randn(8, 3))
    alpha.sum().backward()
    return alpha, field.weight.grad
