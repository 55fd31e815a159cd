import torch
import torch.nn as nn

class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 2)

    def squash(self, x):
        return torch.sigmoid(x)

    def forward(self, x):
        return self.squash(self.fc(x))


class Regressor(Base):
    def squash(self, x):
        return x + 1


def main():
    net = Regressor()
    y = net(torch.randn(4, 3))
    y *= 3  # rewrite
    y.sum().backward()
    return y, net.fc.weight.grad
