"""A window of inputs is saved by one step and shifted by the next. The loop is out of sight."""
import torch
from torch import nn


def step(x: torch.Tensor, window: torch.Tensor, weight: torch.Tensor):
    window.copy_(torch.roll(window, -1, 1))  # suspect
    window[:, -1] = x
    return (window * weight).sum(1), window


def main():
    weight, window, total = torch.randn(3, 2, requires_grad=True), torch.zeros(1, 3, 2), 0
    for x in torch.randn(4, 1, 2):
        y, window = globals()["".join(["st", "ep"])](x, window, weight)
        total = total + y.sum()
    total.backward()
    return weight.grad
