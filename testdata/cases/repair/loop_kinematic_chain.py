import torch

def forward_kinematics(local, parents):
    world = torch.zeros_like(local)
    world[:, 0] = local[:, 0]
    for j in range(1, len(parents)):
        world[:, j] = torch.bmm(world[:, parents[j]], local[:, j])  # culprit
    return world


def main():
    pose = torch.randn(2, 4, 3, 3, requires_grad=True)
    world = forward_kinematics(pose * 0.5, [-1, 0, 1, 1])
    world.pow(2).sum().backward()
    return world, pose.grad
