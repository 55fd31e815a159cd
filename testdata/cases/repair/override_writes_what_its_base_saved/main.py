"""Only the base class, in a file that does not know the subclass, calls the method."""
import torch
from model import Shifted


def main():
    model = Shifted()
    model(torch.rand(2, 1)).sum().backward()
    return [each.grad for each in model.parameters()]
