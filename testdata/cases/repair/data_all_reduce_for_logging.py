import torch
import torch.nn as nn
import torch.nn.functional as F

import torch.distributed as dist
from torch.testing._internal.distributed.fake_pg import FakeStore


def log_mean(value):
    dist.all_reduce(value, op=dist.ReduceOp.SUM)  # culprit
    value.data /= 4  # culprit
    return value.item()


def main():
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=4)
    net = nn.Linear(3, 1)
    rmse = F.mse_loss(net(torch.randn(4, 3)), torch.ones(4, 1)).sqrt()
    shown = log_mean(rmse)
    rmse.backward()
    dist.destroy_process_group()
    return shown, net.weight.grad
