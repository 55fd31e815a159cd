import torch
import torch.nn as nn

class Particles:
    def __init__(self, state):
        self.state = state

    @property
    def velocity(self):
        return self.state[:, 2:]

    def kick(self, force):
        v = self.velocity
        v += 0.1 * force
        return v.sum()


def main():
    net = nn.Linear(3, 2)
    ps = Particles(torch.randn(4, 4))
    ps.kick(net(torch.randn(4, 3)))
    ps.state.pow(2).sum().backward()
    return ps.state, net.weight.grad
