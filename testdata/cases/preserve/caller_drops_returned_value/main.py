import torch
import torch.nn as nn

from utils import ban_tokens


def main():
    net = nn.Linear(3, 5)
    logits = net(torch.randn(2, 3))
    ban_tokens(logits, [0, 3])
    p = logits.softmax(-1)
    p[:, 1].sum().backward()
    return p, net.weight.grad
