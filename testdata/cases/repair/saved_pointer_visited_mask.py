import torch
import torch.nn as nn

class Pointer(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(2, 1)

    def forward(self, cities):
        b, n, _ = cities.shape
        visited = torch.zeros(b, n, dtype=torch.bool)
        logps = []
        for _ in range(n - 1):
            logp = self.score(cities).squeeze(-1).masked_fill(visited, -1e9).log_softmax(-1)
            pick = logp.argmax(-1, keepdim=True)
            logps.append(logp.gather(1, pick))
            visited.scatter_(1, pick, True)  # culprit
        return torch.cat(logps, 1).sum(1)


def main():
    net = Pointer()
    ll = net(torch.randn(3, 4, 2))
    ll.mean().backward()
    return ll, net.score.weight.grad
