import torch
import torch.nn.functional as F
from torch import nn


def main():
    g, d = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), nn.Linear(3, 1)
    og = torch.optim.SGD(g.parameters(), 0.1)
    for i, z in enumerate(torch.randn(6, 2, 3)):
        if i % 3 == 0:
            fake = g(z)
        d(fake.detach()).sum().backward()
        if i % 3 == 0:
            og.zero_grad()
            d(fake).sum().backward()
            og.step()
    return g.state_dict()
