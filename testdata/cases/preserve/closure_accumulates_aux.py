import torch
import torch.nn as nn

def make_meter():
    total = torch.zeros(())

    def add(v):
        total.add_(v)

    return add, lambda: total


def main():
    layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(2))
    add, read = make_meter()
    h = torch.randn(2, 3)
    for layer in layers:
        h = layer(h)
        add(h.mean())
    read().backward()
    return read(), layers[0].weight.grad
