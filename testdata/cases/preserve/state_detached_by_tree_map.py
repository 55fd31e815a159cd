import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_map


def main():
    rnn = nn.LSTMCell(3, 3)
    opt = torch.optim.SGD(rnn.parameters(), 0.1)
    state = {"h": torch.zeros(2, 3), "c": torch.zeros(2, 3)}
    for x in torch.randn(3, 2, 3):
        state["h"], state["c"] = rnn(x, (state["h"], state["c"]))
        opt.zero_grad()
        state["h"].sum().backward()
        opt.step()
        state = tree_map(torch.detach, state)
    return rnn.state_dict()
