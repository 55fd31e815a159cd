import torch
import torch.nn.functional as F
from torch import nn


class Lif(nn.Module):
    def __init__(self):
        super().__init__()
        self.f, self.v = nn.Linear(3, 3), 0.0
    def forward(self, x):
        self.v = 0.9 * self.v + self.f(x).tanh()
        return self.v


def main():
    net = nn.Sequential(nn.Linear(3, 3), Lif())
    opt = torch.optim.SGD(net.parameters(), 0.1)
    for x in torch.randn(3, 2, 3):
        opt.zero_grad()
        net(x).sum().backward()  # culprit
        opt.step()
    return net.state_dict()
