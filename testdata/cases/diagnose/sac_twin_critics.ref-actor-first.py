from itertools import chain
import torch
import torch.nn as nn
import torch.nn.functional as F

def mlp(a, b):
    return nn.Sequential(nn.Linear(a, 5), nn.ReLU(), nn.Linear(5, b))


class SAC:
    def __init__(self, cfg):
        self.pi, self.q1, self.q2 = mlp(3, 1), mlp(4, 1), mlp(4, 1)
        self.pi_opt = torch.optim.SGD(self.pi.parameters(), lr=cfg["lr"])
        self.q_opt = torch.optim.SGD(chain(self.q1.parameters(), self.q2.parameters()), lr=cfg["lr"])

    def update(self, obs, act, ret):
        sa = torch.cat([obs, act], 1)
        q_loss = F.mse_loss(self.q1(sa), ret) + F.mse_loss(self.q2(sa), ret)
        new = torch.cat([obs, self.pi(obs).tanh()], 1)
        pi_loss = -torch.min(self.q1(new), self.q2(new)).mean()
        self.q_opt.zero_grad()
        q_loss.backward()
        self.pi_opt.zero_grad()
        pi_loss.backward(inputs=list(self.pi.parameters()))
        self.q_opt.step()
        self.pi_opt.step()


def main():
    agent = SAC({"lr": 0.2})
    for _ in range(3):
        agent.update(torch.randn(6, 3), torch.randn(6, 1), torch.randn(6, 1))
    return agent.pi.state_dict(), agent.q1.state_dict(), agent.q2.state_dict()
