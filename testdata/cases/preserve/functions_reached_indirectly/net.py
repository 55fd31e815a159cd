import blocks
from common import *
from torch import nn


class Net(nn.Module):
    step = staticmethod(scale)

    def __init__(self, block):
        super().__init__()
        self.linear, self.block = nn.Linear(2, 2), blocks.__dict__[block]()

    def forward(self, x):
        first, second, third = self.linear(x), self.linear(x), self.linear(x)
        return shift(first) + first + self.step(second) + second + self.block(third) + third
