import torch
import torch.nn as nn
import torch.nn.functional as F

from det.ops import to_pixels


def main():
    head = nn.Linear(5, 8)
    boxes = head(torch.randn(3, 5)).sigmoid()
    out = to_pixels(boxes.view(-1, 4), (4, 6))
    F.smooth_l1_loss(out, torch.ones(6, 4)).backward()
    return out, head.weight.grad
