"""A trainer keeps spent graphs in attributes, which its loss helper never touches."""

import types

import torch
import torch.nn.functional as F
from torch import nn


class Trainer:
    def __init__(self, opt):
        self.generator, self.critic, self.head = nn.Linear(3, 3), nn.Linear(3, 1), nn.Linear(3, 2)
        self.generator_opt = torch.optim.SGD(self.generator.parameters(), lr=0.1)
        self.critic_opt = torch.optim.SGD(self.critic.parameters(), lr=0.1)
        self.criterion = opt.criterion
        self.is_cyclic = opt.is_cyclic

    def forward(self, real):
        self.real = real
        self.fake = self.generator(real)
        self.guess = self.head(self.fake)
        if self.is_cyclic:
            self.cycled = self.generator(self.fake)

    def logistic(self, real_score, fake_score):
        return F.softplus(-real_score).mean() + F.softplus(fake_score).mean()

    def backward_generator(self):
        self.generator_loss = self.criterion(self.cycled, self.real) + self.guess.pow(2).mean()
        self.generator_loss.backward()

    def backward_critic(self):
        self.critic_loss = self.logistic(self.critic(self.real), self.critic(self.fake.detach()))
        self.critic_loss.backward()

    def optimize(self, real):
        self.forward(real)
        self.generator_opt.zero_grad()
        self.backward_generator()
        self.generator_opt.step()
        self.critic_opt.zero_grad()
        self.backward_critic()
        self.critic_opt.step()


def main():
    trainer = Trainer(types.SimpleNamespace(criterion=F.l1_loss, is_cyclic=True))
    step = getattr(trainer, "".join(["opti", "mize"]))
    for _ in range(3):
        step(torch.randn(4, 3))
    return trainer.generator.weight, trainer.critic.weight
