"""The only class with two outputs ends in a ReLU, and the training has no caller in sight."""
import torch
from torch import nn


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.mean, self.spread = nn.Linear(3, 1), nn.Sequential(nn.Linear(3, 1), nn.ReLU())

    def forward(self, x):
        return self.mean(x), self.spread(x)


def likelihood(mean, spread):
    spread += 0.1  # suspect
    return (mean.abs() / spread + spread.log()).mean()


def train(model, batches):
    for batch in batches:
        mean, spread = model(batch)
        likelihood(mean, spread).backward()


def main():
    model = globals()["".join(["Regr", "essor"])]()
    globals()["".join(["tr", "ain"])](model, torch.randn(2, 4, 3))
    return [p.grad for p in model.parameters()]
