from torch import nn


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(2, 2)

    def shift(self, hidden):
        return hidden

    def forward(self, x, helper):
        first, second, third = self.linear(x), self.linear(x), self.linear(x)
        return self.shift(first) + first + helper.scale(second) + second + self.lift(third) + third
