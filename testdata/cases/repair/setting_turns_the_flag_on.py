"""`inplace` comes from an object of settings, and the layer follows a sigmoid."""
from dataclasses import dataclass

import torch
from torch import nn


@dataclass
class Settings:
    inplace: bool = True


class Gate(nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.linear, self.dropout = nn.Linear(3, 3), nn.Dropout(0.5, inplace=settings.inplace)

    def forward(self, x):
        return self.dropout(self.linear(x).sigmoid())  # suspect


def main():
    net = Gate(Settings())
    net(torch.randn(4, 3)).sum().backward()
    return [p.grad for p in net.parameters()]
