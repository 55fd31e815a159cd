"""`out=` shows that no gradient comes, though the writes would spoil what is saved."""
import torch


def refine(guess, residual):
    size = residual.norm()
    residual.div_(size)
    torch.add(guess, residual, out=guess)
    return guess * size


def main():
    return globals()["".join(["ref", "ine"])](torch.randn(3), torch.randn(3))
