import torch.nn as nn

class Tapped(nn.Module):
    def __init__(self):
        super().__init__()
        self.taps = {}

    def tap(self, name, value):
        self.taps[name] = value
        return value
