import torch
import torch.nn as nn

class MoCo(nn.Module):
    def __init__(self, dim, size):
        super().__init__()
        self.enc = nn.Linear(3, dim)
        self.register_buffer("queue", torch.randn(dim, size))
        self.ptr = 0

    @torch.no_grad()
    def _enqueue(self, keys):
        self.queue[:, self.ptr:self.ptr + len(keys)] = keys.T  # culprit
        self.ptr = (self.ptr + len(keys)) % self.queue.size(1)

    def forward(self, a, b):
        q, k = self.enc(a), self.enc(b).detach()
        neg = torch.einsum("nc,ck->nk", q, self.queue)
        self._enqueue(k)
        return (neg.logsumexp(1) - (q * k).sum(1)).mean()
