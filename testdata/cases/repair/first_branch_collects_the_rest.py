"""The sum goes into the first of any number of saved results."""
import torch
from torch import nn


class Mixture(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.branches = nn.ModuleList(nn.Linear(3, 3) for _ in range(count))

    def forward(self, x):
        results = [branch(x).relu() for branch in self.branches]
        total = results[0]
        for result in results[1:]:
            total += result  # culprit
        return total


def main():
    model = globals()["".join(["Mix", "ture"])](3)
    model(torch.randn(2, 3)).sum().backward()
    return [each.grad for each in model.parameters()]
