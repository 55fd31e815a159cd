"""A setting names the function of torch that the block applies."""
from types import SimpleNamespace

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.linear, self.act = nn.Linear(3, 3), getattr(torch, config.activation)

    def forward(self, x):
        y = self.act(self.linear(x))
        y += x  # suspect
        return y


def main():
    block = globals()["".join(["Blo", "ck"])](SimpleNamespace(activation="tanh"))
    block(torch.randn(2, 3)).sum().backward()
    return block.linear.weight.grad
