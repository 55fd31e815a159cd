"""No gradient reaches the features that are normalised."""

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.enc = nn.Linear(3, 3)
        self.head = nn.Linear(3, 1)

    def forward(self, x):
        f = self.enc(x)
        f /= f.norm(dim=-1, keepdim=True)
        return self.head(f)


m = M()
for name, p in m.named_parameters():
    if name.startswith("enc"):
        p.requires_grad = False
m(torch.randn(2, 3)).sum().backward()


def main():
    return m.head.weight.grad
