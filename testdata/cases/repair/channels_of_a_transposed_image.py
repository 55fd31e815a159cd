"""`zip` iterates over a tensor, whose rows refuse a write."""
import torch
from torch import nn


def normalise(images, mean, std):
    images = images.clone()
    for channel, centre, scale in zip(images.transpose(0, 1), mean, std):
        channel.sub_(centre).div_(scale)  # culprit
    return images


def main():
    layer = nn.Linear(4, 4)
    normalise(layer(torch.randn(2, 3, 4)), [0.1, 0.2, 0.3], [2.0, 3.0, 4.0]).pow(2).sum().backward()
    return layer.weight.grad
