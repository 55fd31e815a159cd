"""A `step` that is handed a loss changes no weights."""
import torch
from torch import nn


def two_passes(model, scheduler, x):
    hidden = model(x)
    first = torch.mean(hidden)
    first.backward(retain_graph=True)
    scheduler.step(first.detach())
    torch.sum(hidden).backward()


def main():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.SGD(model.parameters(), lr=0.1))
    globals()["".join(["two_", "passes"])](model, scheduler, torch.randn(2, 3))
    return [each.grad for each in model.parameters()]
