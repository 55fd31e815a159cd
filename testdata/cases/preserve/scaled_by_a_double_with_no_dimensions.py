"""A float64 mean does not widen the product, so the later difference must be cast back."""

import torch


def main():
    weight = torch.randn(4, 4, requires_grad=True)
    precise = weight.double()
    scaled = weight * precise.mean()
    scaled -= precise
    scaled.sin().sum().backward()
    return [scaled, weight.grad]
