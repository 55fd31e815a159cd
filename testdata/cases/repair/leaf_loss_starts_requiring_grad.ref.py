import torch
import torch.nn as nn

def l2_penalty(model):
    reg = torch.tensor(0.0, requires_grad=True)
    for name, p in model.named_parameters():
        if "weight" in name:
            reg = reg + p.pow(2).sum()
    return reg


def main():
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    loss = model(torch.randn(4, 3)).mean() + 0.1 * l2_penalty(model)
    loss.backward()
    return loss, [p.grad for p in model.parameters()]
