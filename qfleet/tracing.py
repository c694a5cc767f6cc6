"""A small network replayed from a trace. On one observation, Python's share of a forward pass is about half."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qfleet_core.networks import QNetwork
from qfleet_core.specs import ACTION_MASK, Arrays

TRACEABLE = "table", "linear", "mlp"
"""Image networks call out of torch, and a user's may branch on values."""


class _Positional(nn.Module):
    def __init__(self, network: QNetwork, names: tuple[str, ...]) -> None:
        super().__init__()
        self.network, self._names = network, names

    def forward(self, *tensors: Tensor) -> Tensor:
        observation = dict(zip(self._names, tensors, strict=True))
        return self.network(observation, (), observation.get(ACTION_MASK))[0]


class Traced:
    """For a feed-forward network whose weights no longer change, and batches of one."""

    def __init__(self, network: QNetwork) -> None:
        self._network = network
        self._traces: dict[tuple[str, ...], Callable[..., Tensor]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Traced, (self._network,)  # traces can be neither copied nor sent to another process

    def q_values(self, observation: Arrays) -> np.ndarray:
        names, tensors = tuple(observation), tuple(map(torch.from_numpy, observation.values()))
        if names not in self._traces:
            # torch prefers torch.compile, which takes seconds and a C++ compiler where this takes 0.1 s.
            with warnings.catch_warnings(action="ignore"):
                trace = torch.jit.trace(_Positional(self._network, names).eval(), tensors, check_trace=False)
                self._traces[names] = torch.jit.freeze(trace).forward
        with torch.inference_mode():
            return self._traces[names](*tensors).numpy()
