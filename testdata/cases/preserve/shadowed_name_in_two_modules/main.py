import torch
import torch.nn as nn

import logit_head
import prob_head


def main():
    fc = nn.Linear(3, 2)
    x = torch.randn(4, 3)
    p = prob_head.predict(fc, x)
    z = logit_head.predict(fc, x)
    z += p  # rewrite
    z.sum().backward()
    return z, fc.weight.grad
