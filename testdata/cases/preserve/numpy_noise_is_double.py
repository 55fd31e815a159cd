import torch
import torch.nn.functional as F
from torch import nn
import numpy as np


def main():
    f, g = nn.Linear(3, 3), nn.Linear(3, 1)
    h = f(torch.randn(2, 3))
    h += torch.from_numpy(np.linspace(0, 1, 3))
    out = g(h)
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
