"""A `DataLoader` makes float64 of a Python float, so `h = h + t` would widen `h` and break the next layer."""

import torch
from torch import nn
from torch.utils.data import DataLoader


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 1)

    def forward(self, x, time):
        h = self.first(x)
        h += time[:, None]
        return self.second(h)


def main():
    net = Net()
    for x, time in DataLoader([(torch.randn(3), 0.1 * i) for i in range(4)], batch_size=2):
        out = net(x, time)
        out.sum().backward()
    return out, [each.grad for each in net.parameters()]
