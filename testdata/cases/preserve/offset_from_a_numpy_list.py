"""NumPy makes a list of floats float64, which the in-place op casts down."""
import numpy as np
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, points, origin):
        moved = self.linear(points)
        moved -= torch.from_numpy(np.asarray(origin))
        return self.linear(moved)


def main():
    return globals()["".join(["N", "et"])]()(torch.randn(4, 3), [0.5, 0.5, 1.0])
