"""An entry of a `ParameterDict` is a leaf, and the forward writes it."""
import torch
from torch import nn


class Prompts(nn.Module):
    def __init__(self):
        super().__init__()
        self.prompts = nn.ParameterDict({"text": nn.Parameter(torch.randn(3))})

    def forward(self, x):
        prompt = self.prompts["text"]
        prompt += x  # culprit
        return prompt * x


def main():
    model = Prompts()
    out = model(torch.randn(3))
    out.sum().backward()
    return out, model.prompts["text"].grad
