"""The last factor is taken from the result by its name."""
import torch


def main():
    x = torch.randn(3, 3, requires_grad=True)
    factors = torch.linalg.svd(x)
    rows = factors.Vh
    rows[-1] *= -1  # culprit
    (factors.U @ rows).pow(3).sum().backward()
    return x.grad
