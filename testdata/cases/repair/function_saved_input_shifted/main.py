import torch
import torch.nn as nn

from ops import swish


def main():
    fc = nn.Linear(3, 3)
    h = fc(torch.randn(4, 3))
    gate = swish(h)
    h -= 1.0  # culprit
    y = gate + h
    y.pow(2).sum().backward()
    return y, fc.weight.grad
