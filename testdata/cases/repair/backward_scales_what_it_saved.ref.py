"""Torch's own square."""
import torch


def main():
    x = torch.randn(3, requires_grad=True)
    y = (3 * x * x).sum()
    y.backward(retain_graph=True)
    y.backward()
    return x.grad
