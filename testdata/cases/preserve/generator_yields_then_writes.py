import torch
import torch.nn as nn

def stages(net, x):
    h = net(x)
    for k in range(3):
        yield h
        h += 1


def main():
    net = nn.Linear(3, 2)
    y = torch.stack(list(stages(net, torch.randn(2, 3))))
    y.pow(2).sum().backward()
    return y, net.weight.grad
