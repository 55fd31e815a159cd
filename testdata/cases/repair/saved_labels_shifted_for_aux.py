import torch
import torch.nn as nn
import torch.nn.functional as F

def aux_loss(logits, labels):
    labels[labels == 2] = 1  # culprit
    return F.cross_entropy(logits, labels)


def main():
    fine, coarse = nn.Linear(4, 3), nn.Linear(4, 2)
    x, y = torch.randn(5, 4), torch.tensor([0, 2, 1, 2, 0])
    losses = {}
    losses["fine"] = F.cross_entropy(fine(x), y)
    losses["coarse"] = aux_loss(coarse(x), y)
    sum(losses.values()).backward()
    return losses, fine.weight.grad, coarse.weight.grad
