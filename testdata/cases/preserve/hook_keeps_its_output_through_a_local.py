"""The hook looks at the shape first, and then keeps the tensor under another name."""
import torch
from torch import nn


class Tapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = nn.Linear(3, 3), []
        self.layer.register_forward_hook(self.tap)

    def tap(self, layer, inputs, output):
        first = output if output.dim() > 1 else output[None]
        self.seen.append(first)

    def forward(self, x):
        y = self.layer(x)
        y += x
        return y


def main():
    model = globals()["".join(["Tap", "ped"])]()
    return model(torch.randn(2, 3)), model.seen
