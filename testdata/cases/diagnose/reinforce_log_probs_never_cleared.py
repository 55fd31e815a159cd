import torch
import torch.nn as nn

class Agent:
    def __init__(self):
        self.policy = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))
        self.opt = torch.optim.SGD(self.policy.parameters(), lr=0.2)
        self.log_probs = []

    def act(self, obs):
        dist = torch.distributions.Categorical(logits=self.policy(obs))
        action = dist.sample()
        self.log_probs.append(dist.log_prob(action))
        return action.item()

    def finish_episode(self, ret):
        loss = -ret * torch.stack(self.log_probs).sum()
        self.opt.zero_grad()
        loss.backward(retain_graph=True)
        self.opt.step()  # culprit


def main():
    agent = Agent()
    for episode in torch.randn(3, 4, 3):
        ret = 0.5
        for obs in episode:
            ret += agent.act(obs)
        agent.finish_episode(ret)
    return agent.policy.state_dict()
