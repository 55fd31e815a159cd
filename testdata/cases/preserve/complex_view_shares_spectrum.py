import torch
import torch.nn as nn

def main():
    net = nn.Linear(3, 4)
    spec = torch.fft.rfft(net(torch.randn(2, 3)))
    parts = torch.view_as_real(spec)
    parts *= 0.5
    y = torch.fft.irfft(spec)
    y -= y.mean(-1, keepdim=True) - 1  # rewrite
    y.pow(2).sum().backward()
    return y, net.weight.grad
