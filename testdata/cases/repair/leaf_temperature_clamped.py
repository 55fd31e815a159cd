import torch
import torch.nn as nn
import torch.nn.functional as F

class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.log_scale = nn.Parameter(torch.tensor(1.0))

    def forward(self, sim):
        return sim * self.log_scale.exp()


class Trainer:
    def __init__(self):
        self.head = Head()
        self.opt = torch.optim.SGD(self.head.parameters(), lr=0.5)

    def step(self, sim):
        self.opt.zero_grad()
        F.cross_entropy(self.head(sim), torch.arange(3)).backward()
        self.opt.step()
        self.head.log_scale.clamp_(0, 1.05)  # culprit


def main():
    t = Trainer()
    for _ in range(3):
        t.step(torch.eye(3))
    return t.head.log_scale
