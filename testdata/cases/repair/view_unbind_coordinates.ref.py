from types import SimpleNamespace
import torch
import torch.nn as nn

def project(points, cam):
    x, y, z = points.unbind(-1)
    z = z.masked_fill(z < 0.1, 0.1)
    return torch.stack([cam.fx * x / z, cam.fy * y / z], -1)


def main():
    net = nn.Linear(2, 3)
    uv = project(net(torch.randn(6, 2)), SimpleNamespace(fx=0.2, fy=0.3))
    uv.pow(2).mean().backward()
    return uv, net.weight.grad
