import torch
import torch.nn as nn
import torch.nn.functional as F

class Router(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate = nn.Linear(4, 3)

    def forward(self, x):
        self.probs = F.softmax(self.gate(x), dim=-1)
        return self.probs.argmax(-1)

    def entropy(self):
        self.probs.clamp_(min=0.2)  # culprit
        return -(self.probs * self.probs.log()).sum(-1).mean()


def main():
    router = Router()
    choice = router(torch.randn(6, 4))
    h = router.entropy()
    h.backward()
    return choice, h, router.gate.weight.grad
