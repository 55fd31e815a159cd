from types import SimpleNamespace
import torch
import torch.nn as nn

class Stacked(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.cfg = cfg
        self.cells = nn.ModuleList([nn.RNNCell(cfg.dim, cfg.dim) for _ in range(cfg.layers)])

    def forward(self, seq):
        h = torch.zeros(self.cfg.layers, seq.size(1), self.cfg.dim)
        for x in seq:
            for i, cell in enumerate(self.cells):
                x = cell(x, h[i])
                h[i] = x  # culprit
        return h


def main():
    net = Stacked(SimpleNamespace(dim=3, layers=2))
    h = net(torch.randn(4, 2, 3))
    h.sum().backward()
    return h, [p.grad for p in net.parameters()]
