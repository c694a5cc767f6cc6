"""Envs that go wrong once training is under way, and never in the checks before it."""

import ctypes
import os
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np


def _in_a_role():
    return "qfleet.supervision.shell" in sys.modules


class Pole(gymnasium.Wrapper):
    """CartPole. One process takes each file `raise`, `segfault` or `hang` that appears in `orders`, and does so."""

    def __init__(self, orders):
        super().__init__(gymnasium.make("CartPole-v1"))
        self._orders = Path(orders)

    def reset(self, **options):
        for order in self._orders.iterdir() if _in_a_role() else ():
            if order.suffix != ".always":
                try:
                    order.unlink()
                except FileNotFoundError:
                    continue
            getattr(self, f"_{order.stem}")()
        return super().reset(**options)

    def _raise(self):
        raise ZeroDivisionError(f"the pole snapped in process {os.getpid()}")

    def _segfault(self):
        ctypes.string_at(0)

    def _hang(self):
        threading.Event().wait()


class Wide(gymnasium.Env):
    """Observations of 80 kB that do not compress."""

    observation_space = gymnasium.spaces.Box(0, 1, (20_000,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(20_000, np.float32), {}

    def step(self, action):
        return self.np_random.random(20_000, np.float32), 1.0, self.np_random.random() < 0.5, False, {}
