"""A helper of `forward` replaces a row of the weights that the distances saved."""
import torch
from torch import nn


class Quantiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.codes = nn.Embedding(5, 3)

    def restart(self, z):
        with torch.no_grad():
            self.codes.weight[0] = z[0]  # culprit

    def forward(self, z):
        distances = torch.cdist(z, self.codes.weight)
        self.restart(z)
        return distances


def main():
    model, z = Quantiser(), torch.randn(2, 3, requires_grad=True)
    model(z).sum().backward()
    return z.grad, model.codes.weight, model.codes.weight.grad
