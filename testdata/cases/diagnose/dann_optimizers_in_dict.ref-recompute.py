import torch
import torch.nn as nn
import torch.nn.functional as F

def main():
    feat = nn.Sequential(nn.Linear(3, 4), nn.Tanh())
    clf, dom = nn.Linear(4, 2), nn.Linear(4, 1)
    opts = {
        "task": torch.optim.SGD([{"params": feat.parameters()}, {"params": clf.parameters()}], lr=0.2),
        "domain": torch.optim.SGD(dom.parameters(), lr=0.2),
    }
    y, d = torch.tensor([0, 1, 1, 0]), torch.tensor([[0.0], [0.0], [1.0], [1.0]])
    for x in torch.randn(3, 4, 3):
        h = feat(x)
        dom_loss = F.binary_cross_entropy_with_logits(dom(h), d)
        opts["domain"].zero_grad()
        dom_loss.backward(retain_graph=True)
        opts["domain"].step()
        total = F.cross_entropy(clf(h), y) - 0.5 * F.binary_cross_entropy_with_logits(dom(h), d)
        opts["task"].zero_grad()
        total.backward()
        opts["task"].step()
    return feat.state_dict(), clf.state_dict(), dom.state_dict()
