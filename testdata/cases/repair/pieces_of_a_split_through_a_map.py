"""The pieces of `split` refuse a write, also once `map` has reshaped them."""
import torch
from torch import nn


def attend(qkv):
    q, k = map(lambda piece: piece.unsqueeze(0), qkv.split([2, 2], dim=-1))
    q *= 0.5  # culprit
    return q @ k.transpose(-1, -2)


def main():
    layer = nn.Linear(3, 4)
    attend(layer(torch.randn(5, 3))).sum().backward()
    return layer.weight.grad
