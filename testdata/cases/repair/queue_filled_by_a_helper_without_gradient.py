"""The queue that the scores saved is refilled before the backward."""

import torch
from torch import nn


class Contrast(nn.Module):
    def __init__(self):
        super().__init__()
        self.encode = nn.Linear(4, 4)
        self.register_buffer("queue", torch.randn(4, 8))

    @torch.no_grad()
    def enqueue(self, keys):
        self.queue[:, : len(keys)] = keys.T  # culprit

    def forward(self, x, keys):
        scores = self.encode(x) @ self.queue
        self.enqueue(keys)
        return scores


def main():
    model = Contrast()
    model(torch.randn(2, 4), torch.randn(2, 4)).sum().backward()
    return model.encode.weight.grad, model.queue
