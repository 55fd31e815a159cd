import torch
import torch.nn as nn

class Tower(nn.Module):
    def __init__(self, dim, depth):
        super().__init__()
        self.layers = nn.ModuleList()
        for _ in range(depth):
            self.layers.append(nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, dim), nn.GELU()))

    def forward(self, x):
        for layer in self.layers:
            x += layer(x)  # culprit
        return x


def main():
    net = nn.Sequential(nn.Linear(3, 4), Tower(4, 2))
    y = net(torch.randn(5, 3))
    y.square().mean().backward()
    return y, [p.grad for p in net.parameters()]
