"""No gradient reaches the features that are normalised."""

import torch
from torch import nn


def freeze(m):
    for p in m.parameters():
        p.requires_grad = False


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.enc = nn.Linear(3, 3)
        self.head = nn.Linear(3, 1)
        freeze(self.enc)

    def forward(self, x):
        f = self.enc(x)
        f /= f.norm(dim=-1, keepdim=True)
        return self.head(f)


def main():
    model = M()
    model(torch.randn(2, 3)).sum().backward()
    return [each.grad for each in model.parameters()]
