import torch
import torch.nn as nn

def descend(opt, loss):
    opt.zero_grad()
    loss.backward(retain_graph=True)
    opt.step()


class MultiTask(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk = nn.Sequential(nn.Conv1d(1, 2, 3), nn.Tanh(), nn.Flatten())
        self.depth, self.normal = nn.Linear(4, 1), nn.Linear(4, 2)

    def forward(self, x):
        h = self.trunk(x)
        return {"depth": self.depth(h), "normal": self.normal(h)}


def main():
    net = MultiTask()
    opt = torch.optim.SGD(net.parameters(), lr=0.2)
    for x in torch.randn(3, 5, 1, 4):
        out = net(x)
        descend(opt, out["depth"].pow(2).mean() + out["normal"].abs().mean())
    return net.state_dict()
