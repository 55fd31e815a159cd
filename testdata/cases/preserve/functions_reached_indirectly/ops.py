import torch


def shift(hidden):
    hidden += torch.ones(2)  # leave
    return hidden


def scale(hidden):
    hidden *= torch.tensor(3.0)  # leave
    return hidden
