"""The rows of the memory are turned into columns by `zip(*memory)`."""
import torch
from torch import nn


def main():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)), torch.randn(3, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    rows = [(model(state), state.sum()) for state in x]
    values, rewards = zip(*rows)
    torch.stack(values).mean().backward(retain_graph=True)
    optimizer.step()  # culprit
    (torch.cat(values) - torch.stack(rewards)).pow(2).mean().backward()
    return [each.grad for each in model.parameters()]
