"""An env and a network that are slow while a file of their name lies in $SLOW_FLAGS."""

import os
import time
from pathlib import Path

import torch
from gymnasium.envs.classic_control import CartPoleEnv

LOGGED = "<img src=x onerror=alert(1)>"


def dawdle(name, seconds):
    if (Path(os.environ["SLOW_FLAGS"]) / name).exists():
        time.sleep(seconds)


class Env(CartPoleEnv):
    def step(self, action):
        dawdle("env", 0.01)
        *outcome, _ = super().step(action)
        return *outcome, {LOGGED: 2.0}


class Net(torch.nn.Module):
    def __init__(self, observation_space, action_space):
        super().__init__()
        self.layer = torch.nn.Linear(4, int(action_space.n))

    def forward(self, observation):
        if torch.is_grad_enabled():
            dawdle("learner", 0.2)
        return self.layer(observation)
