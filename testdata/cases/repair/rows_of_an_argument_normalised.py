"""A transform writes the channels of its image, which an attack out of sight differentiates."""
import torch
from torch import nn


def normalise(image, means, scales):
    for channel, mean, scale in zip(image, means, scales):
        channel.sub_(mean).div_(scale)  # suspect
    return image


def main():
    noise = torch.randn(2, 3, 3, requires_grad=True)
    image = globals()["".join(["norm", "alise"])](noise + 1, [0.5, 0.4], [0.2, 0.3])
    image.pow(2).sum().backward()
    return image, noise.grad
