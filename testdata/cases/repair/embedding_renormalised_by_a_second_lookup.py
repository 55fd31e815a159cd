"""The only write in the file is the one that `max_norm` makes."""
import torch
from torch import nn


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(4, 3, max_norm=0.5)

    def forward(self, x, ids):
        scores = x @ self.table.weight.t()
        return scores.sum() + self.table(ids).sum()  # suspect


def main():
    model, x = globals()["".join(["Sco", "rer"])](), torch.randn(2, 3, requires_grad=True)
    model(x, torch.tensor([0, 1])).backward()
    return x.grad, model.table.weight.grad
