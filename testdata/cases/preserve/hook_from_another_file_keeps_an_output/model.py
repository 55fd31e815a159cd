from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Linear(3, 3)

    def forward(self, x):
        out = self.conv(x)
        out += x
        return out
