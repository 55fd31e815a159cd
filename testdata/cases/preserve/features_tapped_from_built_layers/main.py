"""The in-place layers come through two functions before they are tapped."""

import torch
from torch import nn
from vgg import vgg


class Taps(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = vgg().features

    def forward(self, x):
        outs = []
        for layer in self.layers:
            x = layer(x)
            outs.append(x)
        return outs


def main():
    return Taps()(torch.randn(5, 3))
