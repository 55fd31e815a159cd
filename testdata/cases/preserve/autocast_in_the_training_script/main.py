"""The model is in one file, and autocast is turned on in another."""

import torch
from model import M

m = M()
with torch.autocast("cpu", dtype=torch.bfloat16):
    y = m(torch.randn(2, 3))
y.sum().backward()


def main():
    return y
