"""A table that is computed from integers has the default dtype."""

import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.l = nn.Linear(3, 3)

    def forward(self, x):
        h = self.l(x)
        h += torch.sin(torch.arange(3) * 0.1)
        return self.l(h)


def main():
    return M().bfloat16()(torch.randn(2, 3).bfloat16())
