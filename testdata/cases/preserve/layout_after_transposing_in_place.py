"""A later view needs the layout that the writes keep."""

import torch
from torch import nn


def f(net, x):
    h = net(x)
    h.transpose_(0, 1)
    h.tril_()
    return h.t().view(-1)


def main():
    return f(nn.Linear(3, 3), torch.ones(2, 3))
