import torch
import torch.nn as nn

class Centres(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(2))

    def forward(self, z):
        self.centre = 0.2 * z.mean(0)
        return (z - self.centre).pow(2).mean()


def main():
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    criterion = Centres()
    opt = torch.optim.SGD(net.parameters(), lr=0.3)
    for x in torch.randn(3, 5, 3):
        loss = criterion(net(x))
        opt.zero_grad()
        loss.backward(retain_graph=True)
        opt.step()
    return net.state_dict()
