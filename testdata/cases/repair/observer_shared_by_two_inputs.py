"""The second call overwrites the scale that the first divided by."""
import torch
from torch import nn


class Observer(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("scale", torch.ones(1))

    def forward(self, x):
        self.scale.copy_(x.detach().abs().max())  # suspect
        return x / self.scale


class Sum(nn.Module):
    def __init__(self):
        super().__init__()
        self.observe = Observer()

    def forward(self, x):
        return self.observe(x) + self.observe(x * 3)


def main():
    x = torch.randn(3, requires_grad=True)
    globals()["".join(["S", "um"])]()(x).sum().backward()
    return x.grad
