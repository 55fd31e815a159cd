import torch
import torch.nn as nn
import torch.nn.functional as F

def hardest_negative(emb):
    dist = torch.cdist(emb, emb + 0.1)
    dist.fill_diagonal_(1e4)  # culprit
    return dist.min(dim=1).values


def main():
    net = nn.Linear(3, 4)
    loss = F.relu(3 - hardest_negative(net(torch.randn(5, 3)))).mean()
    loss.backward()
    return loss, net.weight.grad
