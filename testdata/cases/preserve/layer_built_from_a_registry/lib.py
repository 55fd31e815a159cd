from torch import nn

R = {}


def reg(c):
    R[c.__name__] = c
    return c


def build(cfg):
    cfg = cfg.copy()
    return R[cfg.pop("type")](**cfg)


@reg
class Swish(nn.Module):
    def forward(self, x):
        x *= 1.7
        return x
