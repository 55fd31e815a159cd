import torch
import torch.nn as nn

def main():
    net = nn.Linear(3, 2)
    out = net(torch.randn(4, 3))
    total = task = out.pow(2).mean()
    total += 0.1 * net.weight.abs().sum()
    total.backward()
    return {"total": total, "task": task, "grad": net.weight.grad}
