"""The constructor freezes the encoder, and the script trains it all the same."""

import torch
from torch import nn


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.head = nn.Linear(3, 3), nn.Linear(3, 1)
        self.freeze()

    def freeze(self):
        for each in self.encoder.parameters():
            each.requires_grad = False

    def forward(self, x):
        features = self.encoder(x)
        features /= features.norm(dim=-1, keepdim=True)  # culprit
        return self.head(features)


def main():
    model = Model()
    model.encoder.requires_grad_(True)
    model(torch.randn(2, 3)).sum().backward()
    return model.encoder.weight.grad
