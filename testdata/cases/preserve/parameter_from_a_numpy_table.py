"""A parameter that comes from NumPy is float64."""

import torch
from torch import nn
import numpy as np


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.l = nn.Linear(3, 3)
        self.pos = nn.Parameter(torch.from_numpy(np.sin(np.arange(3.0))), requires_grad=False)

    def forward(self, x):
        h = self.l(x)
        h += self.pos
        return self.l(h)


def main():
    return M()(torch.randn(2, 3))
