from types import SimpleNamespace
import torch
import torch.nn as nn
import torch.nn.functional as F

class Retriever:
    def __init__(self, cfg):
        self.cfg = cfg
        self.towers = nn.ModuleDict({"image": nn.Linear(5, cfg.dim), "text": nn.Linear(3, cfg.dim)})

    def embed(self, kind, x):
        z = self.towers[kind](x)
        z.div_(torch.linalg.vector_norm(z, dim=-1, keepdim=True))  # culprit
        return z

    def loss(self, image, text):
        logits = self.embed("image", image) @ self.embed("text", text).T
        return F.cross_entropy(logits / self.cfg.tau, torch.arange(len(image)))


def main():
    r = Retriever(SimpleNamespace(dim=4, tau=0.5))
    loss = r.loss(torch.randn(3, 5), torch.randn(3, 3))
    loss.backward()
    return loss, [p.grad for p in r.towers.parameters()]
