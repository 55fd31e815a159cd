import torch
from base import Base


class Shifted(Base):
    def condition(self, embedding):
        embedding += torch.ones(4)  # culprit
        return embedding
