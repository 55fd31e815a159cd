"""Each of the three is still a view that `chunk` made."""

import torch
from torch import nn


def attend(project, x):
    q, k, v = map(lambda t: t.transpose(0, 1), project(x).chunk(3, dim=-1))
    q *= 0.5  # culprit
    return (q @ k.transpose(1, 2)).softmax(-1) @ v


def main():
    project = nn.Linear(4, 12)
    attend(project, torch.randn(2, 5, 4)).sum().backward()
    return project.weight.grad
