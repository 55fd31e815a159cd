"""A decorator fills the table from which the block takes its activation."""
import torch
from torch import nn


ACTIVATIONS = {}


def register(name):
    def add(cls):
        ACTIVATIONS[name] = cls
        return cls

    return add


@register("gate")
class Gate(nn.Module):
    def forward(self, x):
        return torch.sigmoid(x)


class Block(nn.Module):
    def __init__(self, activation="gate"):
        super().__init__()
        self.linear, self.act = nn.Linear(3, 3), ACTIVATIONS[activation]()

    def forward(self, x):
        y = self.act(self.linear(x))
        y += x  # suspect
        return y


def main():
    block = Block()
    block(torch.randn(2, 3)).sum().backward()
    return block.linear.weight.grad
