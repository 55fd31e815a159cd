"""A helper sets the attribute to a saved result, and `forward` subtracts from it."""
import torch
from torch import nn


class Neuron(nn.Module):
    def __init__(self):
        super().__init__()
        self.potential = 0.0

    def charge(self, x):
        self.potential = torch.tanh(self.potential + x)

    def forward(self, x):
        self.charge(x)
        spike = torch.sigmoid(self.potential - 1)
        self.potential -= spike  # suspect
        return spike


def main():
    neuron, x = globals()["".join(["Neu", "ron"])](), torch.randn(3, requires_grad=True)
    neuron(x).sum().backward()
    return x.grad, neuron.potential
