"""The model reaches autocast through an object."""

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


class Trainer:
    def __init__(self, model):
        self.model = model
        self.ctx = torch.autocast("cpu", dtype=torch.bfloat16)

    def step(self, x):
        with self.ctx:
            return self.model(x)


def main():
    return Trainer(M()).step(torch.randn(2, 3))
