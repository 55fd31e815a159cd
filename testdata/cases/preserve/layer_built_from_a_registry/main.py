"""Nothing names the layer, whose input is read again."""

import torch
from torch import nn
from lib import build


class B(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.a = build(cfg)
        self.l = nn.Linear(3, 3)
        self.p = nn.Linear(3, 3)

    def forward(self, x):
        x = self.p(x)
        return self.l(self.a(x)) + x


def main():
    return B(dict(type="Swish"))(torch.randn(4, 3))
