"""The property applies a function that the constructor's helper has chosen."""
import torch
from torch import nn


class Splats:
    def __init__(self):
        self.log_scale = nn.Parameter(torch.randn(3, 3))
        self.set_up()

    def set_up(self):
        self.activation = torch.exp

    @property
    def scale(self):
        return self.activation(self.log_scale)


def flatten(splats: Splats):
    scale = splats.scale
    scale[:, 2] = 1e-6  # suspect
    return scale.sum()


def main():
    splats = Splats()
    globals()["".join(["flat", "ten"])](splats).backward()
    return splats.log_scale.grad
