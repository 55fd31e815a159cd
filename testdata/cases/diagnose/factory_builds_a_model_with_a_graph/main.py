"""The model's constructor computes a tensor once, and each step's backward goes through it."""
import torch
from model import build


class Trainer:
    def __init__(self):
        self.model = build()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)

    def fit(self, batches):
        for x in batches:
            self.optimizer.zero_grad()
            self.model(x).sum().backward()  # advice
            self.optimizer.step()


def main():
    trainer = Trainer()
    trainer.fit(torch.randn(3, 4, 2))
    return trainer.model.head.weight
