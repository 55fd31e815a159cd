import torch
import torch.nn as nn

class Perceptual(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Linear(3, 4), nn.ReLU(True), nn.Linear(4, 4), nn.ReLU(True))

    def forward(self, x):
        taps = []
        for i, layer in enumerate(self.features):
            x = layer(x)
            if i in (0, 2):
                taps.append(x)
        return taps


def main():
    net = Perceptual()
    taps = net(torch.randn(5, 3))
    sum(t.mean() for t in taps).backward()
    return taps, [p.grad for p in net.parameters()]
