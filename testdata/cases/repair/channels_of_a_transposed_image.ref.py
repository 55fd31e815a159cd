import torch
from torch import nn


def main():
    layer = nn.Linear(4, 4)
    mean, std = torch.tensor([[0.1], [0.2], [0.3]]), torch.tensor([[2.0], [3.0], [4.0]])
    ((layer(torch.randn(2, 3, 4)) - mean) / std).pow(2).sum().backward()
    return layer.weight.grad
