"""`inplace` comes from a global, a local, an attribute and a class attribute."""
import torch
from torch import nn

INPLACE = True


class FromGlobal(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.act = nn.ReLU(inplace=INPLACE)

    def forward(self, x):
        return self.act(self.fc(x).tanh())  # culprit


class FromLocal(nn.Module):
    def __init__(self):
        super().__init__()
        inplace = True
        self.fc = nn.Linear(3, 3)
        self.act = nn.LeakyReLU(0.2, inplace)

    def forward(self, x):
        return self.act(self.fc(x).tanh())  # culprit


class FromAttribute(nn.Module):
    def __init__(self):
        super().__init__()
        self.inplace = True
        self.fc = nn.Linear(3, 3)

    def forward(self, x):
        return nn.functional.relu(self.fc(x).tanh(), inplace=self.inplace)  # culprit


class FromClass(nn.Module):
    use_inplace: bool = True

    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)
        self.act = nn.ELU(inplace=self.use_inplace)

    def forward(self, x):
        return self.act(self.fc(x).tanh())  # culprit


def main():
    x = torch.randn(2, 3, requires_grad=True)
    out = FromGlobal()(x) + FromLocal()(x) + FromAttribute()(x) + FromClass()(x)
    out.sum().backward()
    return out, x.grad
