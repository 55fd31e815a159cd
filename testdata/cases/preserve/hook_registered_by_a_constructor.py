"""An object registers its own hook, and keeps an output that is then written."""

import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Linear(3, 3)
        self.norm = nn.LayerNorm(3)

    def forward(self, x):
        out = self.conv(x)
        out += x
        return out


class Saver:
    def __init__(self, layer):
        layer.register_forward_hook(self.save)

    def save(self, m, i, o):
        self.out = o


net = Net()
s = Saver(net.conv)
net(torch.randn(4, 3))


def main():
    return s.out
