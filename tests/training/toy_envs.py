"""Envs whose right answers are known exactly."""

import itertools

import gymnasium as gym
import numpy as np


class Counter(gym.Env):
    """Observes (env, episode, step) and pays step + 1. Episode lengths cycle; odd episodes end by time limit."""

    made = itertools.count()
    observation_space = gym.spaces.Box(0, np.inf, (3,))
    action_space = gym.spaces.Discrete(3)

    def __init__(self, lengths=(1, 2, 3, 7)):
        self.number, self.lengths, self.episode = next(self.made), lengths, -1

    def reset(self, *, seed=None, options=None):
        self.episode, self.t = self.episode + 1, 0
        return np.float32([self.number, self.episode, 0]), {}

    def step(self, action):
        self.t += 1
        ended = self.t == self.lengths[(self.number + self.episode) % len(self.lengths)]
        flags = ended and self.episode % 2 == 0, ended and self.episode % 2 == 1
        return np.float32([self.number, self.episode, self.t]), float(self.t), *flags, {}


class OneState(gym.Env):
    """Pays one of `rewards` at random for any action, and ends after `length` steps with the flags given."""

    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, rewards=(1,), length=5, terminated=False, truncated=True):
        self.rewards, self.length, self.flags = rewards, length, (terminated, truncated)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        reward = float(self.rewards[self.np_random.integers(len(self.rewards))])
        return 0, reward, *(self.flags if self.t == self.length else (False, False)), {}


class Dice(gym.Env):
    """Observes its own random stream, and pays the action."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Discrete(50)

    def __init__(self, poison=None):
        self.poison = poison

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        observation = self.np_random.random(1, np.float32) * (np.nan if self.poison == "observation" else 1)
        return observation, np.nan if self.poison == "reward" else float(action), False, False, {}


class ShortOrLong(gym.Env):
    """Alternate copies last 1 step and 50 steps, and pay 1 a step."""

    made = itertools.count()
    observation_space = gym.spaces.Discrete(1)
    action_space = gym.spaces.Discrete(2)

    def __init__(self):
        self.length = (1, 50)[next(self.made) % 2]

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {}

    def step(self, action):
        self.t += 1
        return 0, 1.0, self.t == self.length, False, {}


class Trap(gym.Env):
    """Action 0 is forbidden and would pay the most. The last step leaves nothing legal."""

    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(3, start=-1)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return 0, {"action_mask": [0, 1, 1]}

    def step(self, action):
        assert action in (0, 1)
        self.t += 1
        return self.t, float(action), self.t == 3, False, {"action_mask": [0, 0, 0] if self.t == 3 else [0, 1, 1]}
