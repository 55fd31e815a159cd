import torch
import torch.nn as nn
import torch.nn.functional as F

class Conv(nn.Module):
    def __init__(self):
        super().__init__()
        self.msg = nn.Linear(3, 3)

    def forward(self, x, src, dst):
        out = x.new_zeros(x.shape)
        out.index_add_(0, dst, self.msg(x[src]))  # leave
        return F.relu(out, inplace=True)  # rewrite


def main():
    conv = Conv()
    y = conv(torch.randn(4, 3), torch.tensor([0, 1, 2]), torch.tensor([1, 1, 3]))
    y.sum().backward()
    return y, conv.msg.weight.grad
