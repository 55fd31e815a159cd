import torch
import torch.nn.functional as F
from torch import nn


def main():
    net = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 1))
    opt = torch.optim.SGD(net.parameters(), 0.1)
    pending = []
    for x in torch.randn(6, 2, 3):
        pending.append(net(x).sum())
        if len(pending) == 2:
            opt.zero_grad()
            sum(pending).backward()
            opt.step()
            pending *= 0
    return net.state_dict()
