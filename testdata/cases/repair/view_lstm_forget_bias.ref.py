import torch
import torch.nn as nn

class Cell(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.gates = nn.Linear(2 * dim, 4 * dim)

    def forward(self, x, state):
        h, c = state
        i, f, g, o = torch.chunk(self.gates(torch.cat([x, h], 1)), 4, 1)
        f = f + 1.0
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * c.tanh(), c


def main():
    cell = Cell(3)
    h, c = cell(torch.randn(2, 3), (torch.randn(2, 3), torch.randn(2, 3)))
    h.sum().backward()
    return h, c, cell.gates.weight.grad
