import torch
import torch.nn as nn

class Trainer:
    def __init__(self, model):
        self.model, self.history = model, []
        self.opt = torch.optim.SGD(model.parameters(), lr=0.1)

    @torch.no_grad()
    def shift(self, deltas, sign):
        for p, d in zip(self.model.parameters(), deltas):
            p.add_(d, alpha=sign)  # leave

    def step(self, x):
        def closure():
            self.opt.zero_grad()
            loss = self.model(x).pow(2).mean()
            loss.backward()
            return loss

        self.history.append(closure())
        deltas = [0.05 * p.grad for p in self.model.parameters()]
        self.shift(deltas, 1)
        closure()
        self.shift(deltas, -1)
        self.opt.step()


def main():
    t = Trainer(nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1)))
    for x in torch.randn(3, 4, 3):
        t.step(x)
    return t.history, t.model.state_dict()
