"""No graph is left in the list for the next episode."""

import torch
from torch import nn

net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 2))
opt = torch.optim.SGD(net.parameters(), 0.1)
logp = []
for ep in range(4):
    for t in range(3):
        logp.append(net(torch.randn(3)).log_softmax(-1)[0])
    loss = 0
    while logp:
        loss = loss - logp.pop()
    opt.zero_grad()
    loss.backward()
    opt.step()


def main():
    return net[0].weight
