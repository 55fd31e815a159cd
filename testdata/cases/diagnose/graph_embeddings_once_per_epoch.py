import torch
import torch.nn as nn
import torch.nn.functional as F

def main():
    encoder = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2))
    opt = torch.optim.SGD(encoder.parameters(), lr=0.2)
    nodes = torch.randn(6, 3)
    edges = torch.randint(6, (3, 2, 4))
    for epoch in range(2):
        z = encoder(nodes)
        for src, dst in edges:
            loss = -F.logsigmoid((z[src] * z[dst]).sum(-1)).mean()
            opt.zero_grad()
            loss.backward(retain_graph=True)
            opt.step()  # culprit
    return encoder.state_dict()
