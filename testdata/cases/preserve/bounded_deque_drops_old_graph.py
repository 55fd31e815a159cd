import torch
import torch.nn.functional as F
from torch import nn
from collections import deque


def main():
    net = nn.Sequential(nn.Linear(3, 3), nn.Tanh())
    opt = torch.optim.SGD(net.parameters(), 0.1)
    window = deque(maxlen=2)
    for x in torch.randn(3, 2, 3):
        window.append(net(x[0]).sum())
        window.append(net(x[1]).sum())
        opt.zero_grad()
        sum(window).backward()
        opt.step()
    return net.state_dict()
