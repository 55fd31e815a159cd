import torch
import torch.nn.functional as F
from torch import nn
from contextlib import ExitStack


def main():
    w = torch.randn(3, requires_grad=True)
    w.pow(2).sum().backward()
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        w -= 0.1 * w.grad
    return w
