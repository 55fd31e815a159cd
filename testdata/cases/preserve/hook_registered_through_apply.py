"""The hooks keep what an in-place layer then writes."""

import torch
from torch import nn

net = nn.Sequential(nn.Linear(3, 3), nn.ReLU(inplace=True), nn.Linear(3, 1))
acts = []


def add(m):
    if isinstance(m, nn.Linear):
        m.register_forward_hook(lambda m, i, o: acts.append(o))


net.apply(add)
net(torch.randn(4, 3)).sum().backward()


def main():
    return acts
