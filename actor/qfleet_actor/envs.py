"""What actors and evaluation see of a vector of environments."""

from typing import NamedTuple, Protocol

import gymnasium as gym
import numpy as np

from qfleet_core.specs import Arrays

IDLE = -1
"""In place of an action: the env is left as it is, and its row of the step means nothing but has not ended."""


class Step(NamedTuple):
    """One step of every env. An env whose episode ended has already begun its next one."""

    observation: Arrays
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    final: Arrays
    """The last observations of the envs that ended, in env order. Empty when none did."""
    life_lost: np.ndarray | None = None


class Envs(Protocol):
    count: int

    def reset(self) -> Arrays:
        """Start new episodes. The random streams go on from where they were."""

    def step(self, actions: np.ndarray) -> Step:
        """`actions` count from 0. The arrays returned are never written to again."""

    def close(self) -> None: ...


def registered_as(name: str) -> gym.envs.registration.EnvSpec | None:
    """As in Gymnasium, an id with no version means the newest."""
    versions = (spec for key, spec in gym.registry.items() if key.rpartition("-v")[0] == name)
    return gym.registry.get(name) or max(versions, key=lambda spec: spec.version or 0, default=None)
