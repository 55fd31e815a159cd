"""A distribution's `probs` are the saved result of a softmax."""
import torch
from torch.distributions import Categorical


def main():
    logits = torch.randn(2, 3, requires_grad=True)
    probs = Categorical(logits=logits).probs
    probs[:, 0] = 0  # culprit
    probs.pow(2).sum().backward()
    return logits.grad
