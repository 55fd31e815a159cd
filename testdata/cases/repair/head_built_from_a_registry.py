"""The head's class is found in a table, and only its method shows which it is."""
import torch
from torch import nn

HEADS = {}


def register(cls):
    HEADS[cls.__name__] = cls
    return cls


@register
class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)

    def scores(self, x):
        return self.fc(x).softmax(-1)


class Net(nn.Module):
    def __init__(self, kind="Head"):
        super().__init__()
        self.head = HEADS[kind]()

    def forward(self, x):
        p = self.head.scores(x)
        p[:, 0] = 0  # suspect
        return p * x


def main():
    net = Net()
    out = net(torch.randn(2, 3))
    out.sum().backward()
    return out, [p.grad for p in net.parameters()]
