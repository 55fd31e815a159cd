"""Only one class has the method that the criterion calls on its argument."""
import torch
import torch.nn.functional as F
from torch import nn


class Tagger(nn.Linear):
    def get_log_probs(self, scores):
        return F.log_softmax(scores, dim=-1)


def criterion(model, x, tags):
    log_probs = model.get_log_probs(model(x))
    log_probs[:, 0] = -10.0  # suspect
    return F.nll_loss(log_probs, tags)


def main():
    model = Tagger(3, 4)
    globals()["".join(["crit", "erion"])](model, torch.randn(2, 3), torch.tensor([1, 2])).backward()
    return model.weight.grad
