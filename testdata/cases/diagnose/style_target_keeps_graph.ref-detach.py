import torch
import torch.nn as nn
import torch.nn.functional as F

def gram(f):
    return f @ f.t() / f.numel()


def main():
    vgg = nn.Sequential(nn.Linear(4, 5), nn.Tanh())
    image = torch.randn(3, 4, requires_grad=True)
    style = torch.randn(3, 4)
    target = gram(vgg(style)).detach()
    opt = torch.optim.Adam([image], lr=0.1)
    for it in range(3):
        opt.zero_grad()
        loss = F.mse_loss(gram(vgg(image)), target)
        loss.backward()
        opt.step()
    return image
