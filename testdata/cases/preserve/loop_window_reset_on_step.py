import torch
import torch.nn as nn

def main():
    cell = nn.GRUCell(2, 3)
    opt = torch.optim.SGD(cell.parameters(), lr=0.1)
    h, loss = torch.zeros(2, 3), 0
    for t, x in enumerate(torch.randn(6, 2, 2), 1):
        h = cell(x, h)
        loss = loss + h.pow(2).mean()
        if t % 2 == 0:
            opt.zero_grad()
            loss.backward()
            opt.step()
            h.detach_()
            loss = 0
    return cell.state_dict()
