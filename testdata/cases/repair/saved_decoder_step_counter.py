import torch
import torch.nn as nn

class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.pos = nn.Embedding(8, 4)
        self.cell = nn.GRUCell(4, 4)

    def forward(self, h, steps):
        t = torch.zeros(h.size(0), dtype=torch.long)
        while steps:
            h = self.cell(self.pos(t), h)
            t += 1  # culprit
            steps -= 1
        return h


def main():
    dec = Decoder()
    h = dec(torch.randn(2, 4), 3)
    h.sum().backward()
    return h, dec.pos.weight.grad
