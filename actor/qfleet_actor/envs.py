"""What actors and evaluation see of a vector of environments."""

from typing import NamedTuple, Protocol

import numpy as np

from qfleet_core.specs import Arrays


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
