"""This training crashes: the critic steps before the generator's backward, which needs its old weights."""

import torch
from torch import nn

generator = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 4))
critic = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
g_opt = torch.optim.Adam(generator.parameters())
c_opt = torch.optim.Adam(critic.parameters())

for real in torch.randn(100, 32, 4):
    score = critic(generator(torch.randn(32, 2))).mean()
    c_opt.zero_grad()
    (score - critic(real).mean()).backward(retain_graph=True)
    c_opt.step()
    g_opt.zero_grad()
    (-score).backward()
    g_opt.step()
