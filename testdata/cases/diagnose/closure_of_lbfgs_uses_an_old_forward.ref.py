import torch
from torch import nn


def main():
    encoder, head = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), nn.Linear(3, 1)
    optimizer = torch.optim.LBFGS([*encoder.parameters(), *head.parameters()], max_iter=3)
    x = torch.randn(4, 3)

    def closure():
        optimizer.zero_grad()
        loss = head(encoder(x)).pow(2).mean()
        loss.backward()
        return loss

    for _ in range(2):
        optimizer.step(closure)
    return encoder.state_dict()
