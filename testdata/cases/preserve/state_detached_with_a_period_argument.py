"""Each backward is followed by a detach in the next iteration."""

import torch
from torch import nn

rnn = nn.GRUCell(3, 3)
opt = torch.optim.SGD(rnn.parameters(), 0.1)


def train(k, steps):
    h = torch.zeros(1, 3)
    for t in range(steps):
        if t % k == 0:
            h = h.detach()
        h = rnn(torch.randn(1, 3), h)
        if (t + 1) % k == 0:
            opt.zero_grad()
            h.sum().backward()
            opt.step()


train(4, 12)


def main():
    return rnn.weight_hh
