from dataclasses import dataclass
import torch
import torch.nn as nn

@dataclass
class Posterior:
    mean: object
    std: object

    def sample(self):
        return self.mean + self.std * torch.randn_like(self.mean)


def encode(net, x):
    h = net(x)
    return Posterior(mean=h[:, :2], std=h[:, 2:].exp())


def main():
    net = nn.Linear(3, 4)
    q = encode(net, torch.randn(5, 3))
    q.std += 1e-2  # culprit
    z = q.sample()
    z.pow(2).mean().backward()
    return z, net.weight.grad
