import torch
import torch.nn as nn

def preprocess(img, mean=0.5, std=0.25):
    img -= mean  # culprit
    return img / std


def main():
    net = nn.Sequential(nn.Flatten(), nn.Linear(4, 3), nn.Tanh())
    image = torch.rand(1, 2, 2).requires_grad_()
    score = net(preprocess(image))[0, 1]
    score.backward()
    return score, image.grad
