"""The potential starts as a number, and is a tensor by the time that a helper writes it."""
import torch
from neuron import Neuron
from torch import nn


def main():
    net = nn.Sequential(nn.Linear(3, 3), Neuron())
    sum(net(torch.randn(2, 3)) for _ in range(3)).sum().backward()
    return net[0].weight.grad
