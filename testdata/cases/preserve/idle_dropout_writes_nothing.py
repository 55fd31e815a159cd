"""With `training=False`, an in-place dropout returns its input untouched."""
import torch
import torch.nn.functional as F


def main():
    x = torch.randn(4, requires_grad=True)
    F.dropout(torch.sigmoid(x), 0.5, training=False, inplace=True).sum().backward()
    return x.grad
