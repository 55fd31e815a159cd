from torch import nn


class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.gate = nn.Linear(1, 4), nn.Linear(4, 4)

    def condition(self, embedding):
        return embedding

    def forward(self, time):
        embedding = self.embed(time)
        gate = self.gate(embedding)
        return self.condition(embedding) * gate
