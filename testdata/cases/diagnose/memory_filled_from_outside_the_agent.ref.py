import torch
from torch import nn


def main():
    actor, critic, memory = nn.Linear(4, 2), nn.Linear(2, 1), []
    optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
    for state in torch.randn(6, 4):
        memory.append(actor(state).detach())
        critic(torch.stack(memory)).mean().backward()
        optimizer.step()
    return list(critic.parameters())
