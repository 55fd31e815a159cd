import torch
import torch.nn as nn

def orthogonalise(vs):
    basis = vs.clone()
    for i in range(1, vs.shape[0]):
        for j in range(i):
            basis[i] -= torch.dot(basis[i], basis[j]) / torch.dot(basis[j], basis[j]) * basis[j]  # culprit
    return basis


def main():
    w = nn.Parameter(torch.randn(3, 4))
    b = orthogonalise(w)
    b.abs().sum().backward()
    return b, w.grad
