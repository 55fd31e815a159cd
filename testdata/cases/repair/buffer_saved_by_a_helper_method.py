"""A helper multiplies by the buffer, which `forward` then updates."""
import torch
from torch import nn


class Codebook(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("codes", torch.randn(4, 3))

    def scores(self, x):
        return x @ self.codes.t()

    def forward(self, x):
        scores = self.scores(x)
        with torch.no_grad():
            self.codes.mul_(0.9)  # suspect
        return scores.softmax(-1)


def main():
    model, x = globals()["".join(["Code", "book"])](), torch.randn(2, 3, requires_grad=True)
    model(x)[:, 0].sum().backward()
    return x.grad, model.codes
