"""`requires_grad_` turns the argument into a leaf, which the next line writes."""
import torch


def saliency(image):
    image.requires_grad_()
    image -= 0.5  # culprit
    return torch.autograd.grad(image.pow(2).sum(), image)[0]


def main():
    return globals()["".join(["sali", "ency"])](torch.randn(3))
