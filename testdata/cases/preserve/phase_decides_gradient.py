import torch
import torch.nn.functional as F
from torch import nn


def main():
    net = nn.Sequential(nn.Linear(3, 3), nn.Sigmoid())
    opt = torch.optim.SGD(net.parameters(), 0.1)
    for phase in "train val".split():
        with torch.set_grad_enabled(phase == "train"):
            p = net(torch.randn(4, 3))
            if phase == "val":
                p[p < 0.5] = 0
            loss = p.sum()
            if phase == "train":
                loss.backward()
                opt.step()
    return loss, net.state_dict()
