"""The caller looks the function up by a string."""

import torch
from torch import nn
import ops

h = nn.Linear(3, 3)(torch.ones(3))


def main():
    return getattr(ops, "scale")(h) + h
