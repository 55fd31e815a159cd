import torch
import torch.nn.functional as F
from torch import nn
import functools
TRACE = []


def traced(fn):
    @functools.wraps(fn)
    def wrapper(*args):
        result = fn(*args)
        TRACE.append(result)
        return result
    return wrapper
@traced


def embed(f, x):
    return f(x)


def main():
    f = nn.Linear(3, 3)
    h = embed(f, torch.randn(2, 3))
    h += 1.0
    out = h + TRACE[0]
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
