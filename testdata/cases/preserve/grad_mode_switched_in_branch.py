import torch
import torch.nn.functional as F
from torch import nn


def main():
    w = torch.randn(3, requires_grad=True)
    for _ in range(5):
        w.pow(2).sum().backward()
        if w.grad is not None:
            torch.set_grad_enabled(False)
            w -= 0.1 * w.grad
            torch.set_grad_enabled(True)
    return w
