"""The sum starts as the parameter itself, in a method that is not `forward`."""
import torch
from torch import nn


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.randn(4, 3))

    def propagate(self, graph):
        total = self.table
        total += graph @ total  # culprit
        return total


def main():
    model = Smoother()
    model.propagate(torch.rand(4, 4)).pow(2).mean().backward()
    return model.table, model.table.grad
