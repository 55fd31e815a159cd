from types import SimpleNamespace
import torch

from seg import build_model, criterion


def main():
    model = build_model(SimpleNamespace(arch="tiny", width=4))
    loss = criterion(model(torch.randn(2, 3, 4, 4)), torch.rand(2, 1, 4, 4))
    loss.backward()
    return loss, [p.grad for p in model.parameters()]
