import torch
import torch.nn as nn

def main():
    net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
    opt = torch.optim.SGD(net.parameters(), lr=0.2)
    baseline = 0.0
    for x in torch.randn(3, 5, 3):
        score = net(x)
        loss = (score - baseline - 1).pow(2).mean()
        opt.zero_grad()
        loss.backward(retain_graph=True)
        opt.step()
        baseline = 0.9 * baseline + 0.1 * score.mean().detach()
    return net.state_dict()
