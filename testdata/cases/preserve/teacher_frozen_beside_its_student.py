"""No gradient reaches the keys that are normalised."""

import torch
from torch import nn


class Enc(nn.Module):
    def __init__(self):
        super().__init__()
        self.l = nn.Linear(3, 3)

    def forward(self, x):
        return self.l(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.q = Enc()
        self.k = Enc()
        for pq, pk in zip(self.q.parameters(), self.k.parameters()):
            pk.data.copy_(pq.data)
            pk.requires_grad = False

    def forward(self, x):
        k = self.k(x)
        k /= k.norm(dim=-1, keepdim=True)
        return (self.q(x) * k).sum()


def main():
    model = Model()
    model(torch.randn(2, 3)).backward()
    return [each.grad for each in model.parameters()]
