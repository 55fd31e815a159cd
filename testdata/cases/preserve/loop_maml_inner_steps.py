import torch

def main():
    w = torch.randn(3, 1, requires_grad=True)
    opt = torch.optim.SGD([w], lr=0.1)
    for tasks in torch.randn(2, 2, 4, 3):
        meta = 0
        for x in tasks:
            fast = w
            for _ in range(2):
                (g,) = torch.autograd.grad((x @ fast - 1).pow(2).mean(), fast, create_graph=True)
                fast = fast - 0.1 * g
            meta += (x @ fast - 1).pow(2).mean()
        opt.zero_grad()
        meta.backward()
        opt.step()
    return w
