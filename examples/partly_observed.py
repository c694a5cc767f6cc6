"""Two tasks that need memory: qfleet train recurrent env.id=examples/partly_observed.py:CueRecall"""

import gymnasium as gym
import numpy as np


def blind_cartpole() -> gym.Env:
    """CartPole that shows the cart's position and the pole's angle, but neither velocity."""
    space = gym.spaces.Box(-np.inf, np.inf, (2,))
    return gym.wrappers.TransformObservation(gym.make("CartPole-v1"), lambda observation: observation[::2], space)


class CueRecall(gym.Env):
    """A cue is shown once. After `delay` blank steps comes a prompt, and naming the cue then pays 1."""

    BLANK, PROMPT = 2, 3
    observation_space = gym.spaces.Discrete(4)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, delay: int = 20) -> None:
        self.delay = delay

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.cue, self.steps = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        self.steps += 1
        answered = self.steps == self.delay + 2
        observation = self.PROMPT if self.steps == self.delay + 1 else self.BLANK
        return observation, float(answered and action == self.cue), answered, False, {}
