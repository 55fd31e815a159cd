import torch
import torch.nn as nn

def main():
    net = nn.Linear(3, 4)
    p = net(torch.randn(5, 3)).softmax(-1)
    picked = p[torch.arange(5), torch.tensor([0, 1, 2, 3, 0])]
    picked += 1e-3  # rewrite
    loss = -picked.log().mean()
    loss.backward()
    return p, loss, net.weight.grad
