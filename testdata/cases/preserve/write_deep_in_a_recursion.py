"""The call whose write is read again lies deeper than recursion is followed."""
import torch


def scale(x):
    x *= torch.tensor(2.0)
    return x.sum()


def apply(function, tree):
    if isinstance(tree, list):
        return [apply(function, each) for each in tree]
    return function(tree)


def main():
    w = torch.ones(3, requires_grad=True)
    h = torch.sin(w)
    out = apply(scale, [w * 2, [[[h]]]])[0] + h
    return out, torch.autograd.grad(out.sum(), w)
