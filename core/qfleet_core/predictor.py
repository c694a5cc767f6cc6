"""A frozen network behind NumPy arrays, for whoever acts."""

import numpy as np
import torch

from qfleet_core.config import NetworkConfig
from qfleet_core.networks import build_network
from qfleet_core.records import Version, Weights
from qfleet_core.specs import ACTION_MASK, Arrays, EnvSpec


class Predictor:
    def __init__(self, config: NetworkConfig, spec: EnvSpec) -> None:
        self.network = build_network(config, spec).freeze()
        self.version: Version | None = None

    def load(self, weights: Weights) -> None:
        self.network.load_arrays(weights.arrays)
        self.version = weights.version

    def reset(self, ended: np.ndarray | None = None) -> None:
        """Forget the past of these rows, or of all."""

    def q_values(self, observation: Arrays) -> np.ndarray:
        """[B, A], minus infinity for actions that the observation's mask forbids."""
        tensors = {name: torch.from_numpy(array) for name, array in observation.items()}
        with torch.inference_mode():
            q, _ = self.network(tensors, (), tensors.get(ACTION_MASK))
        return q.numpy()
