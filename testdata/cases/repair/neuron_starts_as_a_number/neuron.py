import torch
from torch import nn


class Neuron(nn.Module):
    def __init__(self):
        super().__init__()
        self.potential = 0.0

    def charge(self, x):
        self.potential = self.potential * 0.5 + x

    def reset(self, spikes):
        self.potential -= spikes  # culprit

    def forward(self, x):
        self.charge(x)
        spikes = torch.sin(self.potential)
        self.reset(spikes)
        return spikes
