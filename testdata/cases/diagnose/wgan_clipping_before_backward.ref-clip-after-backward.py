import torch
import torch.nn as nn

def main():
    critic = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 1))
    opt = torch.optim.RMSprop(critic.parameters(), lr=0.01)
    for real, fake in torch.randn(3, 2, 4, 3):
        opt.zero_grad()
        loss = critic(fake).mean() - critic(real).mean()
        loss.backward()
        with torch.no_grad():
            for p in critic.parameters():
                p.clamp_(-0.2, 0.2)
        opt.step()
    return critic.state_dict()
