"""The same under `no_grad`."""
import os

import torch
from torch import nn


class Tagger(nn.Module):
    def __init__(self, freeze):
        super().__init__()
        self.embedding = nn.Embedding(5, 3)
        if freeze:
            self.embedding.weight.requires_grad = False

    def forward(self, ids):
        return self.embedding(ids)


def main():
    model = Tagger(freeze=bool(os.environ.get("FREEZE")))
    model.embedding.weight.data.copy_(torch.randn(5, 3))
    model(torch.tensor([1, 2])).pow(2).sum().backward()
    return model.embedding.weight, model.embedding.weight.grad
