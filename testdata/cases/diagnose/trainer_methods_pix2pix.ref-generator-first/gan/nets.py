import torch.nn as nn

def define_net(cin, cout):
    return nn.Sequential(nn.Linear(cin, 5), nn.Tanh(), nn.Linear(5, cout))
