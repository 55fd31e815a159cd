import torch
from torch import nn


class M(nn.Module):
    def __init__(self):
        super().__init__()
        self.l = nn.Linear(3, 3)
        self.pos = nn.Parameter(torch.randn(3))

    def forward(self, x):
        h = self.l(x)
        h += self.pos
        return h
