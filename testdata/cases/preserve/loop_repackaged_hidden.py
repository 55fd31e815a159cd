import torch
import torch.nn as nn

def repackage(h):
    if isinstance(h, torch.Tensor):
        return h.detach()
    return tuple(repackage(v) for v in h)


def main():
    rnn = nn.LSTM(2, 3)
    opt = torch.optim.SGD(rnn.parameters(), lr=0.1)
    hidden = (torch.zeros(1, 2, 3), torch.zeros(1, 2, 3))
    for x in torch.randn(3, 4, 2, 2):
        hidden = repackage(hidden)
        out, hidden = rnn(x, hidden)
        opt.zero_grad()
        out.pow(2).mean().backward()
        opt.step()
    return rnn.state_dict()
