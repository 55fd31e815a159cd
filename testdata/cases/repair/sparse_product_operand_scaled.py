"""`torch.sparse.mm` saves its dense operand."""
import torch
from torch import nn


def main():
    edges = torch.eye(3).to_sparse().requires_grad_()
    features = nn.Linear(2, 2)(torch.randn(3, 2))
    messages = torch.sparse.mm(edges, features)
    features *= 2  # culprit
    (messages + features).sum().backward()
    return edges.grad.to_dense()
