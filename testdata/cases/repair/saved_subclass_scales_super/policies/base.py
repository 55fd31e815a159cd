import torch
import torch.nn as nn

class Actor(nn.Module):
    def __init__(self, n_obs, n_act, squash=torch.tanh):
        super().__init__()
        self.fc = nn.Linear(n_obs, n_act)
        self.squash = squash

    def forward(self, obs):
        return self.squash(self.fc(obs))
