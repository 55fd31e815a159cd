"""A wrapper runs the layers one by one, and keeps their outputs."""

import torch
from torch import nn


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Linear(3, 3)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.relu(self.conv(x))


class Getter(nn.Module):
    def __init__(self, model, wanted):
        super().__init__()
        self.model, self.wanted = model, wanted

    def forward(self, x):
        out = {}
        for name, layer in self.model.named_children():
            x = layer(x)
            if name in self.wanted:
                out[name] = x
        return out


def main():
    return Getter(Backbone(), ["conv"])(torch.randn(5, 3))
