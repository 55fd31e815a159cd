"""The subclass imports its base under another name."""

import torch
from base import Base as _Base


class Net(_Base):
    def post(self, h):
        return h


def main():
    return Net()(torch.randn(2, 3))
