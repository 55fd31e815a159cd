import torch
import torch.nn as nn
import torch.nn.functional as F

class Quantiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("usage", torch.zeros(4))
        self.codes = nn.Embedding(4, 2)
        self.codes.weight.data.uniform_(-1, 1)  # leave

    def forward(self, z):
        ids = torch.cdist(z, self.codes.weight).argmin(1)
        self.usage.mul_(0.9).add_(F.one_hot(ids, 4).sum(0), alpha=0.1)  # leave
        q = self.codes(ids)
        loss = F.mse_loss(q, z.detach())
        loss += 0.25 * F.mse_loss(z, q.detach())  # rewrite
        return loss


def main():
    enc, vq = nn.Linear(3, 2), Quantiser()
    usage = vq.usage
    vq(enc(torch.randn(5, 3))).backward()
    return usage, enc.weight.grad
