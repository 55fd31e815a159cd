import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_packed_sequence, pack_padded_sequence


def main():
    rnn = nn.GRU(3, 3)
    x = torch.randn(4, 2, 3)
    y, _ = rnn(pack_padded_sequence(x, [4, 2]))
    y, _ = pad_packed_sequence(y)
    y += x  # rewrite
    y.pow(2).sum().backward()
    return y, [p.grad for p in rnn.parameters()]
