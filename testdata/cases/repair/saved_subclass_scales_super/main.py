import torch

from policies.scaled import TorqueActor


def main():
    actor = TorqueActor(3, 2, limit=2.5)
    a = actor(torch.randn(4, 3))
    a.pow(2).sum().backward()
    return a, actor.fc.weight.grad
