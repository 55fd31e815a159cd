"""Each method's caller relies on the write, and reaches it without spelling a call to it."""
from functools import partialmethod
from operator import methodcaller

import torch
from torch import nn


class Shifts:
    def by_one(self, x):
        x += torch.ones(3)
        return x

    def by(self, x, step):
        x += torch.ones(3) * step
        return x

    def by_three(self, x):
        x += torch.ones(3) * 3
        return x

    def by_four(self, x):
        x += torch.ones(3) * 4
        return x

    __call__ = by_one
    by_two = partialmethod(by, step=2)


class Proxy:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


class Stage(nn.Module):
    pass


class ByFive(Stage):
    def forward(self, x):
        x += torch.ones(3) * 5
        return x


class Step:
    known = []

    def __init_subclass__(cls):
        Step.known.append(cls)


class BySix(Step):
    def run(self, x):
        x += torch.ones(3) * 6
        return x


def main():
    h = torch.ones(3, requires_grad=True) * 2
    Shifts()(h)
    Shifts().by_two(h)
    methodcaller("by_three", h)(Shifts())
    Proxy(Shifts()).by_four(h)
    for stage in Stage.__subclasses__():
        stage()(h)
    for step in Step.known:
        step().run(h)
    return h
