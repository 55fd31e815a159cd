"""The property computes its value with an op that saves it."""
import torch
from torch import nn


class Cloud:
    def __init__(self):
        self.log_sizes = nn.Parameter(torch.randn(3))

    @property
    def sizes(self):
        return torch.exp(self.log_sizes)


def render(cloud, zoom):
    sizes = cloud.sizes
    sizes *= zoom  # suspect
    return sizes.sum()


def main():
    cloud = Cloud()
    globals()["".join(["ren", "der"])](cloud, 2.0).backward()
    return cloud.log_sizes.grad
