import torch
import torch.nn.functional as F
from torch import nn


class Probe:
    def __init__(self):
        self._history = []
    @property
    def last(self):
        return self._history[-1]
    @last.setter
    def last(self, value):
        self._history.append(value)


def main():
    f, probe = nn.Linear(3, 3), Probe()
    h = f(torch.randn(2, 3))
    probe.last = h
    probe.last = h * 2
    h += 1.0
    out = h + probe._history[0]
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
