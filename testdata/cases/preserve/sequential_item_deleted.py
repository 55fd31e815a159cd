import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.LayerNorm(3), nn.ReLU(inplace=True), nn.Linear(3, 3))
    def fuse(self):
        del self.body[0]
    def forward(self, x):
        return x + self.body(x)


def main():
    net = nn.Sequential(nn.Linear(3, 3), Block())
    net[1].fuse()
    out = net(torch.randn(4, 3))
    out.pow(2).sum().backward()
    return out, [p.grad for p in net.parameters()]
