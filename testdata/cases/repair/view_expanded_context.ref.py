import torch
import torch.nn as nn

class Cond(nn.Module):
    def __init__(self):
        super().__init__()
        self.ctx = nn.Linear(3, 4)
        self.pos = nn.Parameter(torch.randn(5, 4))

    def forward(self, c):
        slots = self.pos.expand(len(c), -1, -1)
        slots = slots + self.ctx(c)[:, None]
        return slots.tanh()


def main():
    net = Cond()
    y = net(torch.randn(2, 3))
    y.sum().backward()
    return y, [p.grad for p in net.parameters()]
