"""A helper's factory shows its dtype in a function that also runs the backward."""

import torch


def weights():
    return torch.ones(4, dtype=torch.float64)


def main():
    weight = torch.randn(4, 4, requires_grad=True)
    hidden = weight + 1
    hidden *= weights()
    hidden.sin().sum().backward()
    return [hidden, weight.grad]
