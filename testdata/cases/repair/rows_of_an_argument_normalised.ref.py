"""The same, out of place."""
import torch
from torch import nn


def main():
    noise = torch.randn(2, 3, 3, requires_grad=True)
    image = torch.stack([(row - m) / s for row, m, s in zip(noise + 1, [0.5, 0.4], [0.2, 0.3])])
    image.pow(2).sum().backward()
    return image, noise.grad
