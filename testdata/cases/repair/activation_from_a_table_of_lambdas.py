"""The in-place layer is built by an entry of a global table."""
import torch
from torch import nn

ACTIVATIONS = {"relu": lambda: nn.ReLU(inplace=True), "gelu": lambda: nn.GELU()}


class Head(nn.Module):
    def __init__(self, activation="relu"):
        super().__init__()
        self.act = ACTIVATIONS[activation]()

    def forward(self, x):
        return self.act(torch.tanh(x))  # suspect


def main():
    x = torch.randn(4, requires_grad=True)
    globals()["".join(["He", "ad"])]()(x).sum().backward()
    return x.grad
