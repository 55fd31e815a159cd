import torch
from torch import nn


def main():
    prompt, x = torch.randn(3, requires_grad=True), torch.randn(3)
    out = (prompt + x) * x
    out.sum().backward()
    return out, prompt.grad
