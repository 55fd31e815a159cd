from types import SimpleNamespace
import torch
import torch.nn as nn

def make_norm(cfg):
    return {"layer": nn.LayerNorm, "none": nn.Identity}[cfg.norm](cfg.dim)


class Block(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.norm, self.bias = make_norm(cfg), nn.Parameter(torch.ones(cfg.dim))

    def forward(self, x):
        h = self.norm(x)
        h += self.bias
        return x + h


def main():
    net = nn.Sequential(nn.Linear(3, 4), Block(SimpleNamespace(norm="none", dim=4)))
    y = net(torch.randn(2, 3))
    y.sum().backward()
    return y, [p.grad for p in net.parameters()]
