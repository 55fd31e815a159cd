import torch
import torch.nn as nn

def main():
    enc, a, b = nn.Sequential(nn.Linear(3, 4), nn.Tanh()), nn.Linear(4, 1), nn.Linear(4, 1)
    opts = [torch.optim.SGD(m.parameters(), lr=0.1) for m in (enc, a, b)]
    for x in torch.randn(3, 4, 3):
        h = enc(x)
        a(h).pow(2).mean().backward(retain_graph=True)
        b(h).abs().mean().backward()
        for opt in opts:
            opt.step()
            opt.zero_grad()
    return enc.state_dict()
