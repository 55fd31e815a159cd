"""The first call leaves a graph in the attribute, and the second writes what it has just saved."""
import torch
from torch import nn


class Neuron(nn.Module):
    def __init__(self):
        super().__init__()
        self.potential, self.leak = None, nn.Parameter(torch.tensor(0.5))

    def forward(self, x):
        if self.potential is None:
            self.potential = torch.tanh(x) * 2
            return x
        self.potential += x - self.potential * self.leak  # suspect
        return torch.sigmoid(self.potential)


def main():
    neuron, steps = globals()["".join(["Neu", "ron"])](), torch.randn(3, 2, requires_grad=True)
    sum(neuron(x) for x in steps).sum().backward()
    return steps.grad, neuron.leak.grad
