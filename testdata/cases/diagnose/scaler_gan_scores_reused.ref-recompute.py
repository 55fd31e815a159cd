import torch
import torch.nn as nn

def mlp(a, b):
    return nn.Sequential(nn.Linear(a, 5), nn.Tanh(), nn.Linear(5, b))


def main():
    G, D = mlp(2, 3), mlp(3, 1)
    opt_g, opt_d = torch.optim.SGD(G.parameters(), 0.2), torch.optim.SGD(D.parameters(), 0.2)
    scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
    for real, z in zip(torch.randn(3, 4, 3), torch.randn(3, 4, 2)):
        fake = G(z)
        pred = D(fake)
        loss_d = pred.pow(2).mean() + (D(real) - 1).pow(2).mean()
        opt_d.zero_grad()
        scaler.scale(loss_d).backward(retain_graph=True)
        scaler.step(opt_d)
        loss_g = (D(fake) - 1).pow(2).mean()
        opt_g.zero_grad()
        scaler.scale(loss_g).backward()
        scaler.step(opt_g)
        scaler.update()
    return G.state_dict(), D.state_dict()
