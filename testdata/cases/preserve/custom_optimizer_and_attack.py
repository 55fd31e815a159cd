import torch
import torch.nn as nn

class Lion(torch.optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, dict(lr=lr))

    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                m = self.state[p].setdefault("m", torch.zeros_like(p))
                m.lerp_(p.grad, 0.1)  # leave
                p.data.add_(m.sign(), alpha=-group["lr"])  # leave


def main():
    net = nn.Linear(3, 1)
    opt = Lion(net.parameters(), 0.1)
    x, delta = torch.randn(4, 3), torch.zeros(4, 3, requires_grad=True)
    for _ in range(2):
        net(x + delta).pow(2).sum().backward()
        with torch.set_grad_enabled(False):
            delta += 0.1 * delta.grad.sign()  # leave
        opt.step()
    return delta, net.state_dict()
