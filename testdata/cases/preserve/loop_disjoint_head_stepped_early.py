import torch
import torch.nn as nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.probe, self.head = nn.Conv1d(2, 2, 1), nn.Linear(3, 1), nn.Linear(3, 1)

    def forward(self, x):
        h = self.body(x).tanh()
        return {"probe": self.probe(h), "main": self.head(h)}


def main():
    net = Net()
    probe_opt = torch.optim.SGD(net.probe.parameters(), lr=0.1)
    opt = torch.optim.SGD([*net.body.parameters(), *net.head.parameters()], lr=0.1)
    for x in torch.randn(3, 4, 2, 3):
        net.zero_grad()
        out = net(x)
        out["probe"].pow(2).mean().backward(retain_graph=True)
        probe_opt.step()
        out["main"].pow(2).mean().backward()
        opt.step()
    return net.state_dict()
