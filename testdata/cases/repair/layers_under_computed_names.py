"""The layers are set and looked up under names that are put together."""
import torch
from torch import nn


class Stack(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        self.depth = depth
        for level in range(depth):
            setattr(self, "stage%d" % level, nn.Sequential(nn.Linear(3, 3), nn.ReLU()))

    def forward(self, x):
        for level in range(self.depth):
            y = getattr(self, f"stage{level}")(x)
            y += x  # culprit
            x = y
        return x


def main():
    model = Stack()
    model(torch.randn(2, 3)).sum().backward()
    return [each.grad for each in model.parameters()]
