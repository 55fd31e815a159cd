"""The optimizer is the program's own, and writes its `param_groups` by hand."""
import torch
from torch import nn


class SignDescent(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                weight.add_(weight.grad.sign(), alpha=-group["lr"])


def main():
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1)), torch.randn(5, 4)
    optimizer = SignDescent(model.parameters(), lr=0.1)
    scores = model(x)
    scores.mean().backward(retain_graph=True)
    optimizer.step()  # culprit
    scores.pow(2).mean().backward()
    return [each.grad for each in model.parameters()]
