from collections import OrderedDict
import torch
import torch.nn as nn

class Inception(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleDict(OrderedDict(
            act=nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 2)),
            plain=nn.Linear(3, 2),
        ))

    def forward(self, x):
        return torch.cat([branch(x) for branch in self.branches.values()], 1)


def main():
    net = nn.Sequential(nn.Linear(3, 3), Inception())
    y = net(torch.randn(4, 3))
    y.sum().backward()
    return y, [p.grad for p in net.parameters()]
