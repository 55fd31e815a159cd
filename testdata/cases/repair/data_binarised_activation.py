import torch
import torch.nn as nn

class Spiking(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(3, 4), nn.Linear(4, 1)

    @staticmethod
    def quantise(t):
        t.data.round_()  # culprit
        return t

    def forward(self, x):
        return self.fc2(self.quantise(torch.tanh(self.fc1(x))))


def main():
    net = Spiking()
    y = net(torch.randn(6, 3))
    y.sum().backward()
    return y, [p.grad for p in net.parameters()]
