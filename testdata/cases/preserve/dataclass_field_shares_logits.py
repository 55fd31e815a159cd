from dataclasses import dataclass
import torch
import torch.nn as nn

@dataclass
class Output:
    logits: object


def main():
    net = nn.Linear(3, 2)
    logits = net(torch.randn(4, 3))
    out = Output(logits)
    logits /= 0.5
    loss = out.logits.logsumexp(1).sum()
    loss *= 0.1  # rewrite
    loss.backward()
    return loss, net.weight.grad
