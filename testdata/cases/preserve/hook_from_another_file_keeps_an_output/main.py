"""A script hooks a layer whose output the model then writes."""

import torch
from model import Net

acts = []
net = Net()
net.conv.register_forward_hook(lambda m, i, o: acts.append(o.detach()))
net(torch.randn(4, 3))


def main():
    return acts
