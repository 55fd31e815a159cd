from types import SimpleNamespace
import torch
import torch.nn as nn

class Tagger(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.emb = nn.Embedding(cfg.vocab, cfg.dim)
        self.reset()

    def reset(self):
        self.emb.weight[0] = 0  # culprit

    def forward(self, ids):
        return self.emb(ids).sum(1)


def main():
    net = Tagger(SimpleNamespace(vocab=5, dim=3))
    y = net(torch.tensor([[0, 1], [3, 0]]))
    y.pow(2).sum().backward()
    return y, net.emb.weight, net.emb.weight.grad
