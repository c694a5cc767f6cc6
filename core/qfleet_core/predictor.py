"""A frozen network behind NumPy arrays, for whoever acts."""

import numpy as np
import torch

from qfleet_core.config import NetworkConfig
from qfleet_core.networks import State, build_network
from qfleet_core.records import Version, Weights
from qfleet_core.specs import ACTION_MASK, Arrays, EnvSpec


class Predictor:
    """A recurrent network's state is kept here, with a row for each env."""

    def __init__(self, config: NetworkConfig, spec: EnvSpec, *, noisy: bool = False) -> None:
        self.network = build_network(config, spec).freeze(noisy=noisy)
        self.version: Version | None = None
        self._state: State = ()

    @property
    def state(self) -> np.ndarray | None:
        """What the next observation will be seen with. None stands for the initial state."""
        return self._state[0].numpy() if self._state else None

    def load(self, weights: Weights) -> None:
        self.network.load_arrays(weights.arrays)
        self.version = weights.version

    def reset(self, ended: np.ndarray | None = None) -> None:
        """Forget the past of these rows, or of all."""
        self._state = () if ended is None else tuple(part * torch.from_numpy(~ended[:, None]) for part in self._state)

    def keep(self, rows: np.ndarray) -> None:
        """From now on, observations hold only the rows flagged."""
        self._state = self._state_of(rows)

    def q_values(self, observation: Arrays) -> np.ndarray:
        """[B, A], minus infinity for actions that the observation's mask forbids. The state moves on."""
        q, self._state = self._predict(observation, self._state)
        return q

    def peek(self, observation: Arrays, rows: np.ndarray) -> np.ndarray:
        """Like `q_values` for only the rows flagged, and the state stays."""
        return self._predict(observation, self._state_of(rows))[0]

    def _state_of(self, rows: np.ndarray) -> State:
        return tuple(part[torch.from_numpy(rows)] for part in self._state)

    def _predict(self, observation: Arrays, state: State) -> tuple[np.ndarray, State]:
        tensors = {name: torch.from_numpy(array) for name, array in observation.items()}
        with torch.inference_mode():
            q, state = self.network(tensors, state, tensors.get(ACTION_MASK))
        return q.numpy(), state
