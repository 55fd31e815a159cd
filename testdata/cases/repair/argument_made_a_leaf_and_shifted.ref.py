import torch


def main():
    return 2 * (torch.randn(3) - 0.5)
