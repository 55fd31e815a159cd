"""Each agent's backward reaches its own actor alone, which has not been stepped yet."""
import torch
from torch import nn


class Agent:
    def __init__(self):
        self.actor = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
        self.optimizer = torch.optim.SGD(self.actor.parameters(), lr=0.1)


class Team:
    def __init__(self, size):
        self.agents = [Agent() for _ in range(size)]

    def learn(self, state):
        actions = []
        for agent in self.agents:
            actions.append(agent.actor(state))
        for i, agent in enumerate(self.agents):
            joint = torch.cat([each if j == i else each.detach() for j, each in enumerate(actions)], 1)
            joint.pow(2).mean().backward(retain_graph=True)
            agent.optimizer.step()


def main():
    team = Team(3)
    team.learn(torch.randn(5, 4))
    return [list(agent.actor.parameters()) for agent in team.agents]
