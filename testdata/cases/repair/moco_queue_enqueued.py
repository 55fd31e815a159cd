import torch
import torch.nn.functional as F
from torch import nn


class MoCo(nn.Module):
    def __init__(self):
        super().__init__()
        self.f = nn.Linear(3, 3)
        self.register_buffer("queue", torch.randn(3, 4))
    @torch.no_grad()
    def enqueue(self, k):
        self.queue[:, :2] = k.T  # culprit
    def forward(self, x):
        q = self.f(x)
        logits = torch.einsum("nc,ck->nk", [q, self.queue])
        self.enqueue(q)
        return logits


def main():
    net = MoCo()
    out = net(torch.randn(2, 3))
    out.pow(2).sum().backward()
    return out, [p.grad for p in net.parameters()]
