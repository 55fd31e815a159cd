import torch
import torch.nn as nn

class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 1)

    def rollout(self, history, horizon):
        window = history.clone()
        preds = []
        for step in range(horizon):
            nxt = self.net(window)
            preds.append(nxt)
            window[:, step % 4] = nxt.squeeze(1)  # culprit
        return torch.cat(preds, 1)


def main():
    model = Forecaster()
    y = model.rollout(torch.randn(3, 4), 3)
    y.pow(2).mean().backward()
    return y, model.net.weight.grad
