from types import SimpleNamespace
import torch

from gan import Trainer


def main():
    t = Trainer(SimpleNamespace(lr=0.2, dim=3))
    for a, b in torch.randn(3, 2, 4, 3):
        t.optimize(a, b)
    return t.G.state_dict(), t.D.state_dict()
