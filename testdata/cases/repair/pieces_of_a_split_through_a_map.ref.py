import torch
from torch import nn


def main():
    layer = nn.Linear(3, 4)
    q, k = layer(torch.randn(5, 3)).split([2, 2], dim=-1)
    ((q * 0.5)[None] @ k[None].transpose(-1, -2)).sum().backward()
    return layer.weight.grad
