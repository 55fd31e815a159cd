"""A dataset reaches into a model for its in-place layer, and drops the result."""
import torch
from torch import nn


class Prepare(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = nn.ReLU(inplace=True)

    def forward(self, x):
        return self.act(x * 2)


class Samples(torch.utils.data.Dataset):
    def __init__(self):
        self.prepare = Prepare()

    def __getitem__(self, index):
        x = torch.linspace(-1, 1, 5)
        self.prepare.act(x)
        return x


def main():
    return Samples()[0]
