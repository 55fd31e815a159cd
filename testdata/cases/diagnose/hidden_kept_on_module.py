import torch
import torch.nn as nn

class Tracker(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.out = nn.GRU(2, 4), nn.Linear(4, 1)
        self.hidden = None

    def forward(self, x):
        y, self.hidden = self.rnn(x, self.hidden)
        return self.out(y)


def fit(model, data):
    opt = torch.optim.SGD(model.parameters(), lr=0.2)
    for x in data:
        opt.zero_grad()
        loss = (model(x) - 1).pow(2).mean()
        loss.backward()  # culprit
        opt.step()


def main():
    model = Tracker()
    fit(model, torch.randn(3, 4, 2, 2))
    return model.state_dict()
