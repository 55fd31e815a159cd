import torch
import torch.nn.functional as F
from torch import nn


def main():
    trunk, heads = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), nn.ModuleList(nn.Linear(3, 1) for _ in range(6))
    z = trunk(torch.randn(4, 3))
    for i, head in enumerate(heads):
        if i < len(heads) - 1:
            head(z).sum().backward(retain_graph=True)
        else:
            head(z).sum().backward()
    return trunk[0].weight.grad
