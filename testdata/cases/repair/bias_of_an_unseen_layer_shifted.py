"""Set-up code writes a view of a bias."""
import torch
from torch import nn


def shift_biases(heads):
    for head in heads:
        bias = head.bias.view(2, -1)
        bias[:, 1] += 4.0  # suspect


def main():
    heads = [nn.Linear(3, 4), nn.Linear(3, 4)]
    globals()["".join(["shift_", "biases"])](heads)
    sum(head(torch.ones(3)).pow(2).sum() for head in heads).backward()
    return [(head.bias, head.bias.grad) for head in heads]
