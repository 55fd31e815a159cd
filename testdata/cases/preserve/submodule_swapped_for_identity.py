import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(3)
        self.act = nn.ReLU(inplace=True)
    def forward(self, x):
        return x + self.act(self.norm(x))


def strip_norms(model):
    for name, child in model.named_children():
        if isinstance(child, nn.LayerNorm):
            setattr(model, name, nn.Identity())
        else:
            strip_norms(child)


def main():
    net = nn.Sequential(nn.Linear(3, 3), Block())
    strip_norms(net)
    out = net(torch.randn(4, 3))
    out.pow(2).sum().backward()
    return out, [p.grad for p in net.parameters()]
