from torch import nn


class VGG(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.features = features

    def forward(self, x):
        return self.features(x)


def make_layers(cfg):
    layers = []
    for v in cfg:
        layers += [nn.Linear(3, v), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def vgg():
    return VGG(make_layers([3, 3]))
