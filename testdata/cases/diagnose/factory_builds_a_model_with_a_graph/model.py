import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(2, 2), nn.Linear(2, 2)
        prompt = self.embed(torch.ones(2))
        self.prompt = prompt

    def forward(self, x):
        return self.head(x + self.prompt)


def build():
    return Net()
