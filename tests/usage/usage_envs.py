"""Envs and networks of the kinds that users bring."""

import os
import random
import sys

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from torch import nn

BITS = {
    "discrete": (spaces.Discrete(2, start=5), lambda bit: 5 + bit),
    "tuple": (spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 1, (2,))]), lambda bit: (2, [0.5, bit])),
    "multi_discrete": (spaces.MultiDiscrete([3, 2], start=[-1, 7]), lambda bit: np.array([-1, 7 + bit])),
    "multi_binary": (spaces.MultiBinary((2, 2)), lambda bit: np.array([[1, 0], [0, bit]])),
    "nested": (
        spaces.Dict(
            a=spaces.Box(-np.inf, np.inf, (), np.float64),
            b=spaces.Dict(c=spaces.Tuple([spaces.MultiDiscrete([2, 3], np.int32)]), d=spaces.MultiBinary(1)),
        ),
        lambda bit: {"a": np.float64(3), "b": {"c": (np.array([bit, 2], np.int32),), "d": np.ones(1, np.int8)}},
    ),
    "float64": (spaces.Box(0, 1e4, (1,), np.float64), lambda bit: np.array([7000.0 + 20 * bit])),
    "float32_given_float64": (spaces.Box(0, 1e4, (1,), np.float32), lambda bit: np.array([7000.0 + 20 * bit])),
    "integers": (spaces.Box(0, 2000, (1,), np.int32), lambda bit: np.array([1000 + 256 * bit])),
    "overflowing": (spaces.Box(0, 255, (1,), np.uint8), lambda bit: np.array([300])),
    "misshapen": (spaces.Box(0, 1, (3,)), lambda bit: np.zeros(1)),
    "outside": (spaces.Discrete(2), lambda bit: 2),
    "text": (spaces.Dict(note=spaces.Text(5)), None),
    "sequence": (spaces.Sequence(spaces.Discrete(2)), None),
    "graph": (spaces.Graph(spaces.Box(0, 1, (1,)), None), None),
}


class Bit(gym.Env):
    """Shows one bit in some space. Action -1 pays for a 0 and action 1 for a 1; anything invalid raises."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, kind="discrete", loud=False):
        (self.observation_space, self.show), self.loud = BITS[kind], loud

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = int(self.np_random.integers(2))
        if self.loud:
            print("from Python")
            os.write(1, b"from C\n")
        return self.show(self.bit), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.show(self.bit), float(action == 2 * self.bit - 1), True, False, {"cost": 2.5, "note": "text"}


class Forbidden(gym.Env):
    """Two steps, and a last observation with nothing legal. An illegal action raises.

    In the second step action 0 pays 1 and action 2 pays 2, but 2 is legal only after a first action of 1.
    """

    action_space = spaces.Discrete(3)

    def __init__(self, observed=False):
        self.observed, step = observed, spaces.Discrete(3)
        self.observation_space = spaces.Dict(step=step, action_mask=spaces.MultiBinary(3)) if observed else step

    def show(self, step, mask):
        self.count, self.mask = step, np.array(mask, np.int8)
        return ({"step": step, "action_mask": self.mask}, {}) if self.observed else (step, {"action_mask": self.mask})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show(0, [1, 1, 0])

    def step(self, action):
        assert self.mask[action], f"action {action} is forbidden"
        if self.count == 0:
            observation, info = self.show(1, [1, 0, action])
            return observation, 0.0, False, False, info
        observation, info = self.show(2, [0, 0, 0])
        return observation, 2.0 if action == 2 else 1.0, True, False, info


class Counting(gym.Env):
    """Episodes of three steps. With `reuse`, every instance writes into one array."""

    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(2)
    shared = np.zeros(2, np.float32)

    def __init__(self, reuse=False):
        self.reuse = reuse

    def show(self):
        self.shared[:] = self.count, self.np_random.random()
        return self.shared if self.reuse else self.shared.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return self.show(), {}

    def step(self, action):
        self.count += 1
        return self.show(), float(action), False, self.count == 3, {}


class Picture(gym.Env):
    action_space = spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space = spaces.Box(0, 255, tuple(shape), np.uint8)

    def reset(self, *, seed=None, options=None):
        return np.zeros(self.observation_space.shape, np.uint8), {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


class Careless(gym.Env):
    """Pays from the global generators, times `scale`, and may end the process."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, scale=1, exits=None):
        self.scale, self.exits = scale, exits
        if exits == "made":
            sys.exit(0)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        if self.exits:
            sys.exit(0)
        return 0, self.scale * (random.random() + np.random.random()), True, False, {}


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Net(nn.Module):
    def __init__(self, observation_space, action_space, width=8):
        super().__init__()
        self.layers = nn.Sequential(nn.Embedding(observation_space["step"].n, width), nn.Linear(width, action_space.n))

    def forward(self, observation):
        return self.layers(observation["step"])
