"""The script puts actions into the agent's memory with their graphs."""
import torch
from torch import nn


class Agent:
    def __init__(self):
        self.actor, self.critic = nn.Linear(4, 2), nn.Linear(2, 1)
        self.optimizer = torch.optim.SGD(self.critic.parameters(), lr=0.1)
        self.memory = []

    def learn(self):
        self.critic(torch.stack(self.memory)).mean().backward()  # culprit
        self.optimizer.step()


def main():
    agent = Agent()
    for state in torch.randn(6, 4):
        agent.memory.append(agent.actor(state))
        agent.learn()
    return list(agent.critic.parameters())
