import torch
import torch.nn as nn

class Memory:
    def __init__(self):
        self.log_probs = []

    def wipe(self):
        del self.log_probs[:]


def main():
    pi = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))
    opt, memory = torch.optim.SGD(pi.parameters(), lr=0.1), Memory()
    for episode in torch.randn(3, 4, 3):
        for obs in episode:
            memory.log_probs.append(pi(obs).log_softmax(-1)[0])
        opt.zero_grad()
        torch.stack(memory.log_probs).sum().backward(retain_graph=True)
        opt.step()
        memory.wipe()
    return pi.state_dict()
