import torch
import torch.nn as nn

def main():
    net = nn.Linear(3, 2)
    mean = net(torch.randn(4, 3))
    dist = torch.distributions.Normal(mean, torch.ones(4, 2))
    mean += 1.0
    nll = -dist.log_prob(torch.zeros(4, 2)).mean()
    nll.backward()
    return nll, net.weight.grad
