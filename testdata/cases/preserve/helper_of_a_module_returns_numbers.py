"""A product with plain numbers saves nothing, though a method of a module made them."""

import torch
from torch import nn


class Crop(nn.Module):
    def margins(self, shape):
        return [shape[0] - 1, shape[1] - 1]

    def forward(self, matrix):
        matrix = matrix.clone()
        margins = self.margins(tuple(matrix.shape))
        matrix[:, 2] -= matrix[:, 0] * margins[0] + matrix[:, 1] * margins[1]
        return matrix


def main():
    matrix = torch.randn(3, 3, requires_grad=True)
    cropped = Crop()(matrix)
    cropped.sin().sum().backward()
    return [cropped, matrix.grad]
