import torch
import torch.nn as nn

def main():
    disc = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    inp = torch.randn(5, 3)
    real = disc(inp).mean()
    inp.data.copy_(torch.randn(5, 3))  # culprit
    fake = disc(inp).mean()
    (fake - real).backward()
    return real, fake, [p.grad for p in disc.parameters()]
