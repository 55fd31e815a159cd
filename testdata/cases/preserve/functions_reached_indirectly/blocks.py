import torch
from torch import nn


class Offset(nn.Module):
    def forward(self, hidden):
        hidden += torch.ones(2)  # leave
        return hidden
