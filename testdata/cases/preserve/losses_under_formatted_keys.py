"""Each iteration replaces every entry of the dict, under keys that are put together."""
import torch
from torch import nn


def main():
    model, losses = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 2)), {}
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.randn(3, 4, 3):
        out = model(batch)
        for task in range(out.size(1)):
            losses[f"task_{task}"] = out[:, task].pow(2).mean()
        optimizer.zero_grad()
        sum(losses.values()).backward()
        optimizer.step()
    return list(model.parameters())
