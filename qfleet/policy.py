"""A trained policy, without Ray or gRPC."""

import os
import warnings
from typing import Any

import numpy as np
import torch

from qfleet import settings
from qfleet.storage import checkpoints
from qfleet.storage.checkpoints import Which
from qfleet.storage.rundir import RunDir
from qfleet.tracing import TRACEABLE, Traced
from qfleet_core import references, spaces
from qfleet_core.config import Config
from qfleet_core.errors import UsageError
from qfleet_core.predictor import Predictor
from qfleet_core.records import Weights
from qfleet_core.specs import Arrays, EnvSpec


class Policy:
    """Greedy. It takes one observation as the env gives it; for Atari, that is a stack of preprocessed frames.

    It computes in float32 however it was trained, so that it acts alike on every machine and in an exported file.
    """

    def __init__(self, config: Config, spec: EnvSpec, weights: Weights) -> None:
        self.config, self.spec = config, spec
        with torch.random.fork_rng([]):
            self.predictor = Predictor(config.network.model_copy(update={"precision": "float32"}), spec)
        try:
            self.predictor.load(weights)
        except RuntimeError as error:
            cause = " ".join(str(error).split())
            raise UsageError(f"network.name {config.network.name} has changed since it was trained: {cause}") from None
        self._has_memory = bool(self.predictor.network.initial_state(1))
        traceable = config.network.name in TRACEABLE and not self._has_memory
        self._values = Traced(self.predictor.network) if traceable else self.predictor
        self._half_step: tuple[str, Arrays, np.ndarray] | None = None

    def reset(self) -> None:
        """Call at each episode's start. A feed-forward policy has nothing to forget."""
        self.predictor.reset()
        self._half_step = None

    def q_values(self, observation: Any, mask: Any = None) -> np.ndarray:
        """One value per action, and minus infinity for those that a mask forbids."""
        return self._step("q_values", observation, mask)

    def act(self, observation: Any, mask: Any = None) -> int:
        """An action that the env takes. Pass `info["action_mask"]` as `mask` if the env gives one there."""
        if mask is None and self.spec.mask_source == "info":
            warnings.warn('without mask=info["action_mask"], this policy may choose a forbidden action', stacklevel=2)
        q = self._step("act", observation, mask)
        action = int(q.argmax())
        if q[action] != q[action]:
            raise UsageError("the action values are NaN; the observation must hold finite numbers")
        return action + self.spec.first_action

    def _step(self, method: str, observation: Any, mask: Any) -> np.ndarray:
        """Each call moves a recurrent policy on, but `act` and `q_values` of one observation share a step."""
        arrays = self._batch(observation, mask)
        half, self._half_step = self._half_step, None
        if half and half[0] != method and all(np.array_equal(half[1].get(n, ()), a) for n, a in arrays.items()):
            return half[2]
        q = self._values.q_values(arrays)[0]
        if self._has_memory:
            self._half_step = method, arrays, q.copy()
        return q

    def _batch(self, observation: Any, mask: Any) -> Arrays:
        try:
            arrays = {name: a[None].copy() for name, a in spaces.to_arrays(self.spec, observation, mask).items()}
        except (LookupError, TypeError, ValueError) as error:
            expected = ", ".join(f"{leaf.name} {leaf.field.shape}" for leaf in self.spec.leaves)
            raise UsageError(f"expected one observation with {expected} ({type(error).__name__}: {error})") from None
        spaces.check_batch(self.spec, arrays)
        return arrays


def load_policy(run: str | os.PathLike[str], checkpoint: Which = "latest") -> Policy:
    """A run's latest weights, or the best that were evaluated. The run may still be live."""
    if checkpoint not in ("latest", "best"):
        raise UsageError(f"checkpoint is {checkpoint!r}; expected latest or best")
    saved = checkpoints.load(directory := RunDir.open(run), checkpoint)
    if not (weights := saved.weights()):
        raise UsageError(f"{os.fspath(run)} has no weights yet: no checkpoint has followed its learner's first update")
    return Policy(_relocated(saved.config, directory), saved.spec, weights)


def _relocated(saved: Config, run: RunDir) -> Config:
    """A checkpoint says where the user's files were, and config.yaml where they are."""
    if not any(map(references.split, saved.references())):
        return saved
    pairs = zip(saved.references(), settings.load(run.config_file).references(), strict=False)
    moved = {old: new for old, new in pairs if old.rpartition(":")[2] == new.rpartition(":")[2]}
    return saved.with_references(lambda name: moved.get(name, name))
