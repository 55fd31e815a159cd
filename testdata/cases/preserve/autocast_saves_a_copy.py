"""Under autocast a matrix product saves half-precision copies, so its float32 operands may be written."""

import torch


def main():
    weight = torch.randn(4, 4, requires_grad=True)
    hidden = weight * 2
    with torch.autocast("cpu", dtype=torch.bfloat16):
        product = hidden @ hidden
    hidden += 1
    (product.float() + hidden).sum().backward()
    return [hidden, weight.grad]
