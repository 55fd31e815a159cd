import torch
from torch import nn


def main():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)), torch.randn(3, 4)
    model(x).mean().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    (model(x)[:, 0] - x.sum(1)).pow(2).mean().backward()
    return [each.grad for each in model.parameters()]
