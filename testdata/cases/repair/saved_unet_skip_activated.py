import torch
import torch.nn as nn

def down(cin, cout):
    return nn.Sequential(nn.Conv1d(cin, cout, 3, padding=1), nn.Tanh())


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.enc = down(2, 4)
        self.dec = nn.Sequential(nn.LeakyReLU(0.2, True), nn.Conv1d(4, 1, 1))

    def forward(self, x):
        return self.dec(self.enc(x))  # culprit


def main():
    net = Net()
    y = net(torch.randn(2, 2, 6))
    y.sum().backward()
    return y, [p.grad for p in net.parameters()]
