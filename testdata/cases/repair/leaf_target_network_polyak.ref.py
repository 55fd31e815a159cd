import torch
import torch.nn as nn
import torch.nn.functional as F

@torch.no_grad()
def soft_update(target, source, tau):
    for t, s in zip(target.parameters(), source.parameters()):
        t.copy_(tau * s + (1 - tau) * t)


def main():
    q, q_target = nn.Linear(3, 2), nn.Linear(3, 2)
    opt = torch.optim.SGD(q.parameters(), lr=0.1)
    for obs in torch.randn(2, 4, 3):
        opt.zero_grad()
        F.mse_loss(q(obs), q_target(obs).detach()).backward()
        opt.step()
        soft_update(q_target, q, 0.3)
    return q.state_dict(), q_target.state_dict()
