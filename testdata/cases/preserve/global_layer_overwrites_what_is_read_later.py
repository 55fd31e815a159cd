"""A user of the global layer reads its input afterwards, and so relies on the write."""
import torch
from torch import nn

RELU = nn.ReLU(inplace=True)
LAYERS = {"relu": lambda: nn.ReLU(inplace=True)}


def doubled(x):
    y = x * 2
    z = RELU(y)
    return y + z


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.act = LAYERS["relu"]()

    def forward(self, x):
        y = x * 2
        z = self.act(y)
        return y + z


def main():
    x = torch.randn(8, requires_grad=True)
    results = globals()["".join(["dou", "bled"])](x), globals()["".join(["Blo", "ck"])]()(x)
    return results, torch.autograd.grad(sum(results).sum(), x)
