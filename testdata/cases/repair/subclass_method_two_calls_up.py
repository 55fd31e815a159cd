"""A subclass's method makes the tensor, which a helper of a helper in the base class writes."""
import torch
from torch import nn


class Coupling(nn.Module):
    def forward(self, x):
        return self.transform(x, self.parameters_for(x))

    def parameters_for(self, x):
        raise NotImplementedError

    def transform(self, x, scale):
        return x * self.rescale(scale)

    def rescale(self, scale):
        scale *= 0.5  # culprit
        return scale


class Gated(Coupling):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(3, 3)

    def parameters_for(self, x):
        return torch.tanh(self.net(x))


def main():
    model = globals()["".join(["Ga", "ted"])]()
    model(torch.randn(2, 3)).sum().backward()
    return [each.grad for each in model.parameters()]
