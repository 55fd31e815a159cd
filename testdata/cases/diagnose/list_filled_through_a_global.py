"""A helper appends to a global list that nothing empties, so each loss reaches the older graphs."""
import torch
from torch import nn


penalties = []


def remember(hidden):
    penalties.append(hidden.pow(2).mean())


def main():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in torch.randn(3, 2, 3):
        optimizer.zero_grad()
        out = model(x)
        remember(out)
        loss = out.mean() + sum(penalties)
        loss.backward(retain_graph=True)
        optimizer.step()  # advice
    return model.state_dict()
