"""Only the argument's `shape` shows that its items are tensors."""

import torch


def warp(cost):
    rows, columns = cost.shape
    table = torch.ones(rows + 1, columns + 1)
    for i in range(1, rows + 1):
        for j in range(1, columns + 1):
            table[i, j] = cost[i - 1, j - 1] + torch.min(table[i - 1, j], table[i, j - 1])  # suspect
    return table[rows, columns]


def main():
    cost = torch.rand(3, 3, requires_grad=True)
    warp(cost).backward()
    return cost.grad
