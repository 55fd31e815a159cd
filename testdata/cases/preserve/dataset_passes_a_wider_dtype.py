"""Only a dataset's call shows that the operand is float64."""
import torch
from torch import nn


def add_noise(image, noise):
    out = image.clone()
    out += noise
    return out


class Noisy(torch.utils.data.Dataset):
    def __getitem__(self, index):
        return add_noise(torch.ones(3), torch.randn(3).double())


def main():
    return nn.Linear(3, 1)(Noisy()[0])
