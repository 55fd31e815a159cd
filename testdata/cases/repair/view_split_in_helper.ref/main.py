import torch
import torch.nn as nn

from heads import split_stats


def main():
    net = nn.Linear(3, 4)
    stats = split_stats(net(torch.randn(5, 3)), 2)
    log_std = stats["log_std"]
    log_std = log_std.clamp(-0.3, 0.3)
    nll = -torch.distributions.Normal(stats["mu"], log_std.exp()).log_prob(torch.ones(5, 2)).mean()
    nll.backward()
    return nll, net.weight.grad
