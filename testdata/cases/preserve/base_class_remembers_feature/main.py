import torch

from zoo import Student


def main():
    net = Student()
    y = net(torch.randn(4, 3))
    (y.sum() + net.taps["mid"].sum()).backward()
    return y, net.taps, net.fc.weight.grad
