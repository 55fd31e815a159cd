"""A perceptual loss cuts a backbone just before an in-place layer."""

import torch
from torch import nn


class VGG(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True))

    def forward(self, x):
        return self.features(x)


def vgg16():
    return VGG()


class Taps(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = vgg16().features

    def forward(self, x):
        a = self.layers[:1](x)
        return a, self.layers[1:](a)


def main():
    return Taps()(torch.randn(5, 3))
