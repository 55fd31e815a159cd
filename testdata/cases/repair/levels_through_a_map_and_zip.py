"""A helper applies a method to each level and transposes the results, as detection heads do."""
from functools import partial

import torch
from torch import nn


def apply_to_each(function, *arguments, **keywords):
    function = partial(function, **keywords) if keywords else function
    return tuple(map(list, zip(*map(function, *arguments))))


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.score, self.box = nn.Linear(3, 1), nn.Linear(3, 4)

    def one_level(self, x):
        return self.score(x), self.box(x).exp()

    def forward(self, levels, strides):
        scores, boxes = apply_to_each(self.one_level, levels)
        for box, stride in zip(boxes, strides):
            box *= stride  # culprit
        return scores, boxes


def main():
    head = Head()
    scores, boxes = head([torch.randn(2, 3), torch.randn(4, 3)], [8, 16])
    sum(each.sum() for each in (*scores, *boxes)).backward()
    return [each.grad for each in head.parameters()]
