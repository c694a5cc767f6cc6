"""A trained policy, without Ray or gRPC."""

import os
from typing import Any

import numpy as np

from qfleet.storage import checkpoints
from qfleet.storage.checkpoints import Which
from qfleet.storage.rundir import RunDir
from qfleet_core import spaces
from qfleet_core.config import Config
from qfleet_core.errors import UsageError
from qfleet_core.predictor import Predictor
from qfleet_core.records import Weights
from qfleet_core.specs import ACTION_MASK, EnvSpec


class Policy:
    """Greedy. It takes one observation as the env gives it; for Atari, that is a stack of preprocessed frames."""

    def __init__(self, config: Config, spec: EnvSpec, weights: Weights) -> None:
        self.config, self.spec = config, spec
        self.predictor = Predictor(config.network, spec)
        self.predictor.load(weights)
        self._shapes = {name: field.shape for name, field in spec.fields.items()} | {ACTION_MASK: (spec.actions,)}

    def reset(self) -> None:
        """Call at each episode's start. A feed-forward policy has nothing to forget."""

    def q_values(self, observation: Any, mask: Any = None) -> np.ndarray:
        """One value per action, and minus infinity for those that a mask forbids."""
        arrays = spaces.to_arrays(self.spec, observation, mask)
        for name, array in arrays.items():
            if array.shape != self._shapes[name]:
                raise ValueError(f"the {name} has shape {array.shape}, expected {self._shapes[name]}")
        return self.predictor.q_values({name: np.array(array[None]) for name, array in arrays.items()})[0]

    def act(self, observation: Any, mask: Any = None) -> int:
        """An action that the env takes. Pass `info["action_mask"]` as `mask` if the env gives one there."""
        return int(self.q_values(observation, mask).argmax()) + self.spec.first_action


def load_policy(run: str | os.PathLike[str], checkpoint: Which = "latest") -> Policy:
    if checkpoint not in ("latest", "best"):
        raise UsageError(f"checkpoint is {checkpoint!r}; expected latest or best")
    saved = checkpoints.load(RunDir.open(run), checkpoint)
    if not (weights := saved.weights()):
        raise UsageError(f"{run} has no weights yet: its learner has made no update")
    return Policy(saved.config, saved.spec, weights)
