import torch
import torch.nn.functional as F
from torch import nn


def halve(t: torch.Tensor):
    t /= 2.0
    return t


def main():
    f = nn.Linear(3, 3)
    parts = [f(torch.randn(3)), f(torch.randn(3))]
    from concurrent.futures import ThreadPoolExecutor
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(halve, parts))
    out = torch.stack(parts)
    out.pow(2).sum().backward()
    return out, [p.grad for p in f.parameters()]
