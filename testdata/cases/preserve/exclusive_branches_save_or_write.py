import torch
import torch.nn as nn

def head(h, mode):
    if mode == "prob":
        h = h.sigmoid()
    if mode == "logit":
        h -= 0.5
    return h


def main():
    net = nn.Linear(3, 2)
    x = torch.randn(4, 3)
    y = head(net(x), "prob") + head(net(x), "logit")
    y.sum().backward()
    return y, net.weight.grad
