import torch.nn as nn

class Tiny(nn.Module):
    def __init__(self, cfg):
        super().__init__()
        self.body = nn.Conv2d(3, cfg.width, 1)
        self.head = nn.Sequential(nn.Conv2d(cfg.width, 1, 1), nn.Sigmoid())

    def forward(self, x):
        feat = self.body(x)
        return {"feat": feat, "mask": self.head(feat)}

MODELS = {"tiny": Tiny}


def build_model(cfg):
    return MODELS[cfg.arch](cfg)
