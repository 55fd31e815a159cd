import torch
import torch.nn as nn

def main():
    step = nn.Linear(3, 3)
    x, prev = step(torch.randn(3)), None
    moves = []
    for k in range(3):
        prev = x
        x += step.bias
        moves.append((x - prev).sum())
    x.sum().backward()
    return moves, step.bias.grad
