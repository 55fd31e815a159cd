import torch.nn as nn

from .base import Tapped


class Student(Tapped):
    def __init__(self):
        super().__init__()
        self.fc, self.act = nn.Linear(3, 3), nn.ReLU(inplace=True)

    def forward(self, x):
        return self.act(self.tap("mid", self.fc(x))) * 2
