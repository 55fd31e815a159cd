import torch
import torch.nn as nn

def zero_padding(states, lengths):
    for i, n in enumerate(lengths):
        states[i, n:] = 0
    return states


def main():
    proj = nn.Linear(3, 2)
    out = zero_padding(proj(torch.randn(3, 4, 3)), [2, 4, 1])
    out.pow(2).sum().backward()
    return out, proj.weight.grad
