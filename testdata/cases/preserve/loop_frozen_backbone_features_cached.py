import torch
import torch.nn as nn

def main():
    backbone = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    for p in backbone.parameters():
        p.requires_grad = False
    head = nn.Linear(4, 1)
    opt = torch.optim.SGD(head.parameters(), lr=0.1)
    feats = backbone(torch.randn(5, 3))
    feats *= 2
    total = 0
    for epoch in range(3):
        loss = head(feats).pow(2).mean()
        opt.zero_grad()
        loss.backward()
        opt.step()
        total += loss
    return total, head.state_dict()
