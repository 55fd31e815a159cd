"""`index_add` saves its index, which comes third, after the dimension."""
import torch


def main():
    values, index = torch.randn(3, 2, requires_grad=True), torch.tensor([0, 1, 1])
    pooled = torch.zeros(3, 2).index_add(0, index, values)
    index += 1  # culprit
    pooled.pow(2).sum().backward()
    return values.grad, index
