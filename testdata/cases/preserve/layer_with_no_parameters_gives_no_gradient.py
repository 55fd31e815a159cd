"""The layer has no parameters, so its result carries no gradient, and the row accepts the write."""

import torch
from torch import nn


class Negate(nn.Module):
    def forward(self, x):
        return -x


def main():
    layer = Negate()
    row = layer(torch.randn(4, 4)).sigmoid().unbind(0)[1]
    row[:2] *= 2
    return row
