import torch
import torch.nn.functional as F
from torch import nn
STEPS = {}


def register(fn):
    STEPS[fn.__name__] = fn
    return fn
@register


def temper(logits: torch.Tensor):
    logits /= 2.0
    return logits


def main():
    f = nn.Linear(3, 3)
    logits = f(torch.randn(2, 3))
    out = STEPS["temper"](logits) + logits
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
