"""Each env's observations as a stream of single frames, so that a frame shared by four stacks is kept once."""

import numpy as np

from qfleet_core.specs import Arrays, Field


class FrameStreams:
    """An observation is named by the position of its newest frame in its env's stream."""

    def __init__(self, fields: dict[str, Field], first: Arrays, envs: int, max_steps: int) -> None:
        self._fields, self._envs = fields, np.arange(envs)
        self._stack = max(field.stack for field in fields.values())
        length = (max_steps + 1) * (self._stack + 1)
        self._frames = {
            name: np.zeros((envs, length, *field.shape[field.stack > 1 :]), field.dtype)
            for name, field in fields.items()
        }
        self.newest = np.full(envs, -1)
        self._push_older(self._envs, first)
        self._push(self._envs, first)

    def advance(self, observation: Arrays, ended: np.ndarray, final: Arrays) -> None:
        """Add one step. The observation that it led to, before any reset, takes the next position."""
        if final:
            envs = ended.nonzero()[0]
            self._push(envs, final)
            if self._stack > 1:
                self._push_older(envs, {name: array[envs] for name, array in observation.items()})
        self._push(self._envs, observation)

    def _push(self, envs: np.ndarray, observation: Arrays, age: int = 0) -> None:
        self.newest[envs] = positions = self.newest[envs] + 1
        for name, frames in self._frames.items():
            stack = self._fields[name].stack
            frames[envs, positions] = observation[name][:, -1 - age] if stack > 1 else observation[name]

    def _push_older(self, envs: np.ndarray, observation: Arrays) -> None:
        for age in range(self._stack - 1, 0, -1):
            self._push(envs, observation, age)

    def cut(self, last: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """All streams up to position `last[env]`, one after the other, and where each begins."""
        lengths = last + 1
        wanted = np.arange(lengths.max()) < lengths[:, None]
        frames = {name: frames[:, : wanted.shape[1]][wanted] for name, frames in self._frames.items()}
        return frames, lengths.cumsum() - lengths

    def forget_before(self, oldest: np.ndarray) -> np.ndarray:
        """Drop what the observations from `oldest[env]` on do not need. Positions fall by the amount returned."""
        shift = oldest - (self._stack - 1)
        kept = np.minimum(shift[:, None] + np.arange((self.newest - shift).max() + 1), self.newest[:, None])
        for frames in self._frames.values():
            frames[:, : kept.shape[1]] = frames[self._envs[:, None], kept]
        self.newest -= shift
        return shift
