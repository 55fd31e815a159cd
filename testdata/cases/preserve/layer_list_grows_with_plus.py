import torch
import torch.nn as nn

def make_layers(cfg):
    layers, width = [], 3
    for v in cfg:
        layers += [nn.Conv1d(width, v, 1), nn.BatchNorm1d(v)]  # leave
        layers.append(nn.ReLU(inplace=True))  # rewrite
        width = v
    return nn.Sequential(*layers)


def main():
    net = make_layers([4, 2])
    y = net(torch.randn(3, 3, 4))
    y.sum().backward()
    return y, net[0].weight.grad
