"""The same, out of place."""
import torch
from einops import rearrange
from torch import nn


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.project = nn.Conv2d(2, 8, 1)

    def forward(self, image):
        q, k = self.project(image).chunk(2, dim=1)
        q, k = map(lambda t: rearrange(t, "b (h d) x y -> b h (x y) d", h=2), (q, k))
        q = q * 0.5
        return q @ k.transpose(-1, -2)


def main():
    net = Attention()
    out = net(torch.randn(1, 2, 2, 2))
    out.sum().backward()
    return out, [p.grad for p in net.parameters()]
