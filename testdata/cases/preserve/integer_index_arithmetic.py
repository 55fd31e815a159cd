import torch
import torch.nn as nn

class Window(nn.Module):
    def __init__(self, size):
        super().__init__()
        coords = torch.arange(size)
        rel = coords[:, None] - coords[None]
        rel += size - 1
        self.register_buffer("index", rel)
        self.table = nn.Parameter(torch.randn(2 * size - 1))

    def forward(self, q):
        attn = q @ q.T
        attn += self.table[self.index]  # rewrite
        return attn.softmax(-1)


def main():
    net = Window(3)
    y = net(torch.randn(3, 2))
    y[0, 0].backward()
    return y, net.table.grad
