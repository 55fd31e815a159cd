"""Each write is seen through a reference that Python keeps in an unusual place."""
import functools
import types
from dataclasses import InitVar, dataclass

import torch
from torch import nn

RECORDS = []


def keep(tensor=None, kept=[]):
    if tensor is not None:
        kept.append(tensor)
    return kept


def in_a_default(w):
    h = w * 2
    keep(h)
    h += 1
    return h, keep()[0]


def _ones(count):
    return torch.ones(count)


ones = functools.lru_cache(None)(_ones)


def in_a_cache(w):
    table = ones(3)
    table += w * 2
    return table, ones(3)


def in_a_lazy_map(w):
    h = w * 2
    negated = map(torch.neg, [h])
    h += 1
    return h, list(negated)


class Context:
    _only = None

    def __new__(cls):
        cls._only = cls._only or super().__new__(cls)
        return cls._only


def in_a_singleton(w):
    h = w * 2
    Context().last = h
    h += 1
    return h, Context().last


@dataclass
class Record:
    tensor: InitVar[torch.Tensor]

    def __post_init__(self, tensor):
        RECORDS.append(tensor)


def in_a_post_init(w):
    h = w * 2
    Record(h)
    h += 1
    return h, RECORDS


class Remember:
    def __init__(self, function):
        self.function = function

    def __call__(self, x):
        self.last = self.function(x)
        return self.last


@Remember
def double(x):
    return x * 2


def in_a_decorator(w):
    h = double(w)
    h += 1
    return h, double.last


class Doubler(nn.Module):
    def forward(self, x):
        return x * 2


def through_a_replaced_forward(w):
    layer, h = Doubler(), w * 2
    layer.forward = types.MethodType(lambda self, x: x, layer)
    y = layer(h)
    y += 1
    return y, h


def main():
    w = torch.ones(3, requires_grad=True)
    names = [name for name in globals() if name.startswith(("in_", "through_"))]
    return [globals()[name](w) for name in names]
