"""This program fails in backward: `norm` saved `features`, and `/=` then overwrites it."""

import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Linear(8, 4)

    def forward(self, pixels):
        features = self.project(pixels)
        length = features.norm(dim=-1, keepdim=True)
        features /= length
        return features


if __name__ == "__main__":
    Encoder()(torch.randn(3, 8))[:, 0].sum().backward()
