"""An unpacked forward some lines up feeds two losses, with a step between their backwards."""
import torch
from torch import nn


class Accelerator:
    def __getattr__(self, name):
        return lambda loss, **options: loss.backward(**options)


def train(accelerator, encoder, head, optimizers, batches, with_noise):
    for batch in batches:
        if with_noise:
            batch = batch + 0.1
        mean, spread = encoder(batch).chunk(2, -1)
        first = head(mean).pow(2).mean()
        optimizers["encoder"].zero_grad()
        accelerator.backward(loss=first, retain_graph=True)
        optimizers["encoder"].step()  # culprit
        second = head(spread).abs().mean()
        optimizers["head"].zero_grad()
        accelerator.backward(loss=second)
        optimizers["head"].step()


def main():
    encoder = nn.DataParallel(nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 4)))
    head = nn.Linear(2, 1)
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}["sgd"]
    optimizers = {"encoder": kind(encoder.parameters(), lr=0.1), "head": kind(head.parameters(), lr=0.1)}
    train(globals()["".join(["Accel", "erator"])](), encoder, head, optimizers, torch.randn(2, 4, 3), True)
    return [*encoder.parameters(), *head.parameters()]
