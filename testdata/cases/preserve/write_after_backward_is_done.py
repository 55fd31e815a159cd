import torch
import torch.nn as nn
import torch.nn.functional as F

def main():
    net = nn.Linear(3, 2)
    probs = net(torch.randn(4, 3)).sigmoid()
    F.binary_cross_entropy(probs, torch.ones(4, 2)).backward()
    probs[probs > 0.5] = 1
    probs[probs <= 0.5] = 0
    return probs, net.weight.grad
