"""`svd` saves all its factors."""

import torch


def align(a, b):
    u, _, v = torch.svd(a.t() @ b)
    v[:, -1] *= -1  # culprit
    return v @ u.t()


def main():
    a = torch.randn(5, 3, requires_grad=True)
    align(a, torch.randn(5, 3)).sum().backward()
    return a.grad
