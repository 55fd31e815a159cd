import torch
import torch.nn as nn
import torch.nn.functional as F

def build():
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 3))


def main():
    student, teacher = build(), build()
    opt = torch.optim.SGD(student.parameters(), lr=0.2)
    for x in torch.randn(3, 4, 3):
        out = student(x)
        loss = F.mse_loss(teacher(out), x)
        opt.zero_grad()
        loss.backward()
        teacher.load_state_dict(student.state_dict())
        opt.step()
    return student.state_dict(), teacher.state_dict()
