"""The carried state is cut from its graph under a computed name."""
import torch
from torch import nn


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.hidden = nn.Linear(3, 3), torch.zeros(3)

    def forward(self, x):
        self.hidden = torch.tanh(self.linear(x + self.hidden))
        return self.hidden

    def truncate(self):
        for name in vars(self).keys() & {"hidden"}:
            setattr(self, name, getattr(self, name).detach())


def main():
    cell = Cell()
    optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
    for x in torch.randn(4, 3):
        optimizer.zero_grad()
        cell(x).sum().backward()
        optimizer.step()
        cell.truncate()
    return list(cell.parameters())
