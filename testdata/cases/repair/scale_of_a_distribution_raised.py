"""The distribution's `scale` is the tensor that it was given."""
import torch


def main():
    x = torch.randn(3, requires_grad=True)
    policy = torch.distributions.Normal(x, x.exp())
    policy.scale += 0.1  # culprit
    policy.rsample().sum().backward()
    return x.grad
