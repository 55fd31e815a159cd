from functools import partial
import torch
import torch.nn as nn

def add_noise(batch, scale):
    x = batch["x"]
    x += scale * torch.randn_like(x)
    return batch


def main():
    enc = nn.Linear(3, 3)
    batch = {"x": enc(torch.randn(2, 3))}
    for stage in [partial(add_noise, scale=0.5)]:
        batch = stage(batch)
    batch["x"].pow(2).sum().backward()
    return batch, enc.weight.grad
