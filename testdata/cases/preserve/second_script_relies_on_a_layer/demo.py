import torch
from model import Net

print(Net()(torch.ones(3)))
