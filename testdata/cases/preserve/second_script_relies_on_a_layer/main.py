"""Two scripts build the model at their top level, and only this one relies on its layer's write."""

import torch
from model import Net

net = Net()
x = torch.tensor([-1.0, 1.0])
net.act(x)


def main():
    return x
