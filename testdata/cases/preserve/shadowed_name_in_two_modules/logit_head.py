import torch

def predict(fc, x):
    return torch.sigmoid(fc(x)) - 0.5
