"""The closure runs several times in one step, on features from before the first."""
import torch
from torch import nn


def main():
    encoder, head = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)), nn.Linear(3, 1)
    optimizer = torch.optim.LBFGS([*encoder.parameters(), *head.parameters()], max_iter=3)
    x = torch.randn(4, 3)
    features = encoder(x)

    def closure():
        optimizer.zero_grad()
        loss = head(features).pow(2).mean()
        loss.backward(retain_graph=True)
        return loss

    for _ in range(2):
        optimizer.step(closure)  # culprit
    return encoder.state_dict()
