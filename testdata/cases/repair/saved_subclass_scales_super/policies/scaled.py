from .base import Actor


class TorqueActor(Actor):
    def __init__(self, *args, limit=1.0):
        super().__init__(*args)
        self.limit = limit

    def forward(self, obs):
        action = super().forward(obs)
        action *= self.limit  # culprit
        return action
