"""What a block out of sight took as a keyword is shifted after the loop over the blocks."""
import torch
from torch import nn


class Encoder(nn.Module):
    def __init__(self, blocks):
        super().__init__()
        self.first, self.blocks = nn.Linear(3, 3), blocks

    def forward(self, x, shifts):
        x = self.first(x)
        skips = (x,)
        for block in self.blocks:
            x = block(input=x)
            skips += (x,)
        shifted = ()
        for skip, shift in zip(skips, shifts):
            skip += shift  # suspect
            shifted += (skip,)
        return torch.stack(shifted)


def main():
    net = globals()["".join(["Enc", "oder"])](nn.ModuleList([nn.Linear(3, 3), nn.Linear(3, 3)]))
    out = net(torch.randn(2, 3), torch.randn(3))
    out.pow(2).sum().backward()
    return out, [p.grad for p in net.parameters()]
