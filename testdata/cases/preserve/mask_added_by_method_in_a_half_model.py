"""Only the caller shows that the mask is float32."""

import torch
from torch import nn


class Attn(nn.Module):
    def __init__(self):
        super().__init__()
        self.q = nn.Linear(4, 4)

    def forward(self, x, mask):
        scores = self.q(x) @ x.transpose(-1, -2)
        scores.add_(mask)
        return scores.softmax(-1) @ x


def main():
    return Attn().bfloat16()(torch.randn(2, 3, 4).bfloat16(), torch.zeros(3, 3, dtype=torch.float32))
