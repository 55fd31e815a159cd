import torch
import torch.nn.functional as F

from . import nets


class Trainer:
    def __init__(self, opt):
        self.G, self.D = nets.define_net(opt.dim, opt.dim), nets.define_net(opt.dim, 1)
        self.opt_G = torch.optim.SGD(self.G.parameters(), lr=opt.lr)
        self.opt_D = torch.optim.SGD(self.D.parameters(), lr=opt.lr)

    def forward(self, a):
        self.fake = self.G(a)
        self.pred_fake = self.D(self.fake)

    def update_D(self, b):
        self.opt_D.zero_grad()
        (F.softplus(self.D(self.fake.detach())).mean() + F.softplus(-self.D(b)).mean()).backward()
        self.opt_D.step()

    def update_G(self):
        self.opt_G.zero_grad()
        F.softplus(-self.pred_fake).mean().backward()
        self.opt_G.step()

    def optimize(self, a, b):
        self.forward(a)
        self.update_G()
        self.update_D(b)
