"""The object holds the caller's saved tensor."""
import torch


class Boxes:
    def __init__(self, corners):
        self.corners = corners

    def scale(self):
        self.corners *= 2  # culprit


def decode(layer_output):
    boxes = Boxes(torch.sigmoid(layer_output))
    boxes.scale()
    return boxes.corners


def main():
    x = torch.randn(2, 4, requires_grad=True)
    decode(x).sum().backward()
    return x.grad
