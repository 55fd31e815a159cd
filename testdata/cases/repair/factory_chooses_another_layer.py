"""A factory builds the model with a layer that saves nothing, and the default layer does save."""
import torch
from torch import nn


class Scaled(nn.Module):
    def __init__(self, act=torch.relu):
        super().__init__()
        self.act, self.fc = act, nn.Linear(2, 2)

    def forward(self, x):
        return self.act(x).mul_(self.fc.bias.detach())  # culprit


def build(kind):
    return Scaled(nn.Identity() if kind else nn.Flatten())


def main():
    x = torch.randn(3, 2, requires_grad=True)
    out = Scaled()(x * 2)
    out.sum().backward()
    return out, x.grad
