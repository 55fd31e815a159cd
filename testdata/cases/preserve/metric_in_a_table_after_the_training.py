"""A function that writes its argument goes to an evaluation, which reads that argument again."""
import torch


def scale(x):
    x *= torch.tensor(2.0)
    return x.sum()


def evaluate(metrics, h):
    return sum(metric(h) for metric in metrics.values()) + h


def train(w, optimizer):
    for _ in range(10):
        optimizer.zero_grad()
        scale(w * 3).backward()
        optimizer.step()
    return evaluate({"scale": scale}, torch.sin(w))


def main():
    w = torch.ones(3, requires_grad=True)
    return train(w, torch.optim.SGD([w], lr=0.01))
