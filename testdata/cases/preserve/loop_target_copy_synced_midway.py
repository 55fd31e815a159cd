import copy
import torch
import torch.nn as nn
import torch.nn.functional as F

def main():
    q = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))
    target = copy.deepcopy(q)
    opt = torch.optim.SGD(q.parameters(), lr=0.1)
    for s, s2 in torch.randn(3, 2, 4, 3):
        y = 1 + 0.9 * target(s2).max(1)[0].detach()
        loss = F.mse_loss(q(s)[:, 0], y)
        target.load_state_dict(q.state_dict())
        opt.zero_grad()
        loss.backward()
        for p in q.parameters():
            p.grad.data.clamp_(-1, 1)
        opt.step()
    return q.state_dict(), target.state_dict()
