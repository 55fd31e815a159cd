import torch

from ssl_lib import MoCo


def main():
    model = MoCo(4, 8)
    loss = model(torch.randn(2, 3), torch.randn(2, 3))
    loss.backward()
    return loss, model.queue, model.enc.weight.grad
