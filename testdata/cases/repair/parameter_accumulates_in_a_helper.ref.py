import torch
from torch import nn


def main():
    table = nn.Parameter(torch.randn(4, 3))
    (table + torch.rand(4, 4) @ table).pow(2).mean().backward()
    return table, table.grad
