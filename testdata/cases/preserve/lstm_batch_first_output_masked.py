import torch
import torch.nn.functional as F
from torch import nn


def main():
    rnn = nn.LSTM(3, 4, batch_first=True)
    h, _ = rnn(torch.randn(2, 5, 3))
    h = h * 2
    h.masked_fill_(h > 0.3, 0.0)
    y = F.dropout(h, 0.5)
    y.pow(2).sum().backward()
    return y, [p.grad for p in rnn.parameters()]
