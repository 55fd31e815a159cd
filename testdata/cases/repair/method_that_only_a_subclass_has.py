"""The base class adds to what its subclass returns."""
import torch
from torch import nn


class Shortcut(nn.Module):
    def forward(self, x):
        y = self.branch(x)
        y += x  # suspect
        return y


class Gate(Shortcut):
    def branch(self, x):
        return torch.sigmoid(x)


def main():
    x = torch.randn(3, requires_grad=True)
    globals()["".join(["Ga", "te"])]()(x).sum().backward()
    return x.grad
