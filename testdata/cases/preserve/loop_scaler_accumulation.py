import torch
import torch.nn as nn

def main():
    net = nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True), nn.Linear(4, 1))  # rewrite
    opt = torch.optim.SGD(net.parameters(), lr=0.1)
    scaler = torch.amp.GradScaler("cpu")
    running, seen = 0.0, 0
    for i, x in enumerate(torch.randn(4, 5, 3)):
        loss = net(x).pow(2).mean()
        loss /= 2  # rewrite
        scaler.scale(loss).backward()
        running += loss.item()  # leave
        seen += len(x)  # leave
        if i % 2:
            scaler.step(opt)
            scaler.update()
            opt.zero_grad()
    return running / seen, net.state_dict()
