import torch
import torch.nn.functional as F
from torch import nn
import numpy as np


def main():
    f = nn.Linear(3, 3)
    h = f(torch.randn(2, 3))
    image = np.moveaxis(h.detach().numpy(), 0, -1)
    h *= 2.0
    return h, image
