import torch
import torch.nn as nn

def integrate(field, y0, steps, dt=0.1):
    traj = y0.new_zeros(steps + 1, *y0.shape)
    traj[0] = y0
    for k in range(steps):
        y = traj[k]
        traj[k + 1] = y + dt * field(y)  # culprit
    return traj


def main():
    field = nn.Sequential(nn.Linear(2, 5), nn.Tanh(), nn.Linear(5, 2))
    traj = integrate(field, torch.randn(3, 2), 4)
    traj.pow(2).mean().backward()
    return traj, [p.grad for p in field.parameters()]
