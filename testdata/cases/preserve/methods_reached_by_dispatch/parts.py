import torch
from base import Base
from torch import nn


class Lifted(Base):
    def lift(self, hidden):
        hidden += torch.ones(2)  # leave
        return hidden


class Shifting:
    def shift(self, hidden):
        hidden -= torch.ones(2)  # leave
        return hidden


class Helper:
    def scale(self, hidden):
        hidden *= torch.tensor(3.0)  # leave
        return hidden


class Named(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.linear = kind, nn.Linear(2, 2)

    def offset(self, hidden):
        hidden += torch.ones(2)  # leave
        return hidden

    def forward(self, x):
        hidden = self.linear(x)
        return getattr(self, self.kind)(hidden) + hidden
