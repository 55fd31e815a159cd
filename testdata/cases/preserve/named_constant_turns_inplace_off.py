"""A switch that is off, and one that is on where nothing has saved the input."""
import torch
from torch import nn

INPLACE = False


class Net(nn.Module):
    inplace = True

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.first = nn.ReLU(self.inplace)  # leave
        self.second = nn.ReLU(inplace=INPLACE)  # leave

    def forward(self, x):
        h = self.fc(x)
        self.first(h)  # leave
        return self.second(h.tanh())  # leave


def main():
    x = torch.randn(2, 3, requires_grad=True)
    out = Net()(x)
    out.sum().backward()
    return out, x.grad
