"""The same, where the base class declares the method."""
from abc import abstractmethod

import torch
from torch import nn


class Shortcut(nn.Module):
    @abstractmethod
    def branch(self, x):
        """The part beside the shortcut."""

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
