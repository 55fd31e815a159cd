"""The annotation is all that shows which model the loss is given."""
import torch
from torch import nn


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3, 1)

    def forward(self, points):
        return {"density": torch.relu(self.head(points)), "points": points}


def opacity(field: Field, points):
    density = field(points)["density"]
    density += 0.1  # suspect
    return density.pow(2).sum()


def main():
    field = Field()
    globals()["".join(["opa", "city"])](field, torch.randn(8, 3)).backward()
    return field.head.weight.grad
