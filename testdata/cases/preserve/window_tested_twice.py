import torch
import torch.nn.functional as F
from torch import nn


def main():
    rnn = nn.GRUCell(3, 3)
    opt = torch.optim.SGD(rnn.parameters(), 0.1)
    h, loss = torch.zeros(2, 3), 0
    for t, x in enumerate(torch.randn(8, 2, 3)):
        if t % 2 == 0:
            h, loss = h.detach(), 0
        h = rnn(x, h)
        loss = loss + h.sum()
        if t % 2 == 1:
            opt.zero_grad()
            loss.backward()
            opt.step()
    return rnn.state_dict()
