import torch
import torch.nn as nn

class Pool(nn.Module):
    def __init__(self):
        super().__init__()
        self.query = nn.Parameter(torch.randn(4))
        self.cond = nn.Linear(2, 4)

    def forward(self, tokens, c):
        q = self.query.unsqueeze(0)
        q += self.cond(c)  # culprit
        return (q @ tokens.T).softmax(-1) @ tokens


def main():
    pool = Pool()
    y = pool(torch.randn(5, 4), torch.randn(1, 2))
    y.sum().backward()
    return y, pool.query, [p.grad for p in pool.parameters()]
