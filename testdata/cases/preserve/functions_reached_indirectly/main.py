"""Callers rely on writes that they reach through a second import, a class attribute and a computed name."""
import torch
from net import Net


def main():
    return Net("".join(["Off", "set"]))(torch.randn(3, 2))
