"""A loop over the modules turns dropout in place, and one dropout follows a ReLU."""
import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.dropout = nn.Linear(3, 3), nn.Dropout(0.5)

    def forward(self, x):
        return self.dropout(torch.relu(self.linear(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = Block()
        for module in self.modules():
            if isinstance(module, nn.Dropout):
                module.inplace = True  # suspect

    def forward(self, x):
        return self.block(x)


def main():
    net = Net()
    out = net(torch.randn(4, 3))
    out.sum().backward()
    return out, [p.grad for p in net.parameters()]
