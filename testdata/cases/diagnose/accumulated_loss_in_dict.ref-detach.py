import torch
import torch.nn as nn
import torch.nn.functional as F

def train(model, opt, batches):
    meters = {"loss": 0.0}
    for x, y in batches:
        meters["loss"] += F.mse_loss(model(x), y)
        opt.zero_grad()
        meters["loss"].backward()
        opt.step()
        meters["loss"] = meters["loss"].detach()


def main():
    model = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 3))
    train(model, torch.optim.SGD(model.parameters(), lr=0.2), torch.randn(3, 2, 4, 3))
    return model.state_dict()
