import torch
import torch.nn as nn

def discounted(rewards, gamma=0.9):
    out = torch.zeros(len(rewards) + 1)
    for t in reversed(range(len(rewards))):
        out[t] = rewards[t] + gamma * out[t + 1]  # leave
    return out[:-1]


def main():
    net = nn.Linear(3, 1)
    ret = discounted(net(torch.randn(4, 3)).squeeze(1))
    ret.pow(2).sum().backward()
    return ret, net.weight.grad
