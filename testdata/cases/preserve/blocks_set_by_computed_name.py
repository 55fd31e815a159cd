import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        for i in range(2):
            self.add_module(f"block{i}", nn.Sequential(nn.ReLU(inplace=True), nn.Linear(3, 3)))
        self.stem = nn.Linear(3, 3)
    def forward(self, x):
        x = self.stem(x)
        for name, block in self._modules.items():
            if name.startswith("block"):
                x = x + block(x)
        return x


def main():
    net = Net()
    out = net(torch.randn(4, 3))
    out.pow(2).sum().backward()
    return out, [p.grad for p in net.parameters()]
