import torch
from torch import nn


def main():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)), torch.randn(5, 4)
    model(x).mean().backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(weight.grad.sign(), alpha=-0.1)
    model(x).pow(2).mean().backward()
    return [each.grad for each in model.parameters()]
