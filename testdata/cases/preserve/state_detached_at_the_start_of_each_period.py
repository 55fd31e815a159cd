"""Each backward is followed by a detach in the next iteration."""

import torch
from torch import nn

rnn = nn.GRUCell(3, 3)
opt = torch.optim.SGD(rnn.parameters(), 0.1)
h = torch.zeros(1, 3)
loss = 0
for t in range(12):
    if t % 4 == 0:
        h = h.detach()
        loss = 0
    h = rnn(torch.randn(1, 3), h)
    loss = loss + h.sum()
    if t % 4 == 3:
        opt.zero_grad()
        loss.backward()
        opt.step()


def main():
    return rnn.weight_hh
