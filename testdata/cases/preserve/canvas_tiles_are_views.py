import torch
import torch.nn as nn

def stitch(net, patches):
    canvas = torch.zeros(2, 6)
    for k, patch in enumerate(patches):
        region = canvas.narrow(1, 2 * k, 4)
        region += net(patch)
    return canvas


def main():
    net = nn.Linear(3, 4)
    y = stitch(net, torch.randn(2, 2, 3))
    y.pow(2).sum().backward()
    return y, net.weight.grad
