import torch
import torch.nn as nn

def main():
    net = nn.Linear(3, 2)
    sums = [torch.zeros(2)] * 3
    for i, x in enumerate(torch.randn(3, 3)):
        sums[i] += net(x)
    y = torch.stack(sums)
    y -= 1  # rewrite
    y.pow(2).sum().backward()
    return y, net.weight.grad
