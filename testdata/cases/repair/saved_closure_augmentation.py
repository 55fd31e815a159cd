import torch
import torch.nn as nn
import torch.nn.functional as F

def make_cutout(size):
    def apply(img):
        img[..., :size, :size] = 0  # culprit
        return img
    return apply


def main():
    net = nn.Conv2d(1, 2, 3)
    augment = make_cutout(2)
    images = torch.randn(2, 1, 5, 5)
    clean = net(images)
    noisy = net(augment(images))
    loss = F.mse_loss(noisy, clean) + clean.mean()
    loss.backward()
    return loss, images, net.weight.grad
