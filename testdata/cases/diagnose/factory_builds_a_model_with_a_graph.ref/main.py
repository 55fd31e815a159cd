import torch
from torch import nn


def main():
    embed, head = nn.Linear(2, 2), nn.Linear(2, 2)
    optimizer = torch.optim.SGD([*embed.parameters(), *head.parameters()], lr=0.1)
    for x in torch.randn(3, 4, 2):
        optimizer.zero_grad()
        head(x + embed(torch.ones(2))).sum().backward()
        optimizer.step()
    return head.weight
