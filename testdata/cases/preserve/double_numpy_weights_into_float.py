import torch
import torch.nn as nn

def main():
    net, out = nn.Linear(3, 3), nn.Linear(3, 1)
    weights = torch.tensor([0.5, 1.0, 2.0], dtype=torch.float64)
    h = net(torch.randn(2, 3))
    h *= weights
    y = out(h)
    y.sum().backward()
    return y, net.weight.grad
