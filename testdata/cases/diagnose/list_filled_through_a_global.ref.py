import torch
from torch import nn


def main():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for x in torch.randn(3, 2, 3):
        optimizer.zero_grad()
        out = model(x)
        (out.mean() + out.pow(2).mean()).backward()
        optimizer.step()
    return model.state_dict()
