"""A small network replayed from a trace. On one observation, Python's share of a forward pass is about half."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from qfleet_core.networks import QNetwork
from qfleet_core.specs import ACTION_MASK, Arrays

TRACEABLE = "table", "linear", "mlp"
"""Image networks call out of torch, and a user's may branch on values."""


class _Recorder(TorchFunctionMode):
    """Writes the torch calls that depend on the inputs as straight-line Python. All else becomes a constant.

    torch.compile and torch.export take seconds to do the like.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._constants: dict[str, Any] = {}
        self._variables: dict[int, tuple[str, Tensor]] = {}  # holding each tensor keeps its id its own
        self._lines = [f"def replay({', '.join(map(self._assigned, inputs))}):"]

    def _assigned(self, tensor: Tensor) -> str:
        return self._variables.setdefault(id(tensor), (f"v{len(self._variables)}", tensor))[0]

    def _varies(self, value: Any) -> bool:
        return any(map(self._varies, value)) if isinstance(value, list | tuple) else id(value) in self._variables

    def _spelt(self, value: Any) -> str:
        if not self._varies(value):
            self._constants[name := f"c{len(self._constants)}"] = value
            return name
        return self._assigned(value) if isinstance(value, Tensor) else f"[{', '.join(map(self._spelt, value))}]"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        outputs = result if isinstance(result, tuple) else (result,)
        is_idle = func is Tensor.to and result is args[0]
        if self._varies([args, *kwargs.values()]) and outputs and isinstance(outputs[0], Tensor) and not is_idle:
            given = [*map(self._spelt, args), *(f"{key}={self._spelt(value)}" for key, value in kwargs.items())]
            targets = ", ".join(map(self._assigned, outputs)) + "," * isinstance(result, tuple)
            self._lines.append(f"    {targets} = {self._spelt(func)}({', '.join(given)})")
        return result

    def function(self, output: Tensor) -> Callable[..., Tensor]:
        exec("\n".join([*self._lines, f"    return {self._spelt(output)}"]), self._constants)
        return self._constants["replay"]


class Traced:
    """For a feed-forward network whose weights no longer change, and batches of one."""

    def __init__(self, network: QNetwork) -> None:
        self._network = network
        self._traces: dict[tuple[str, ...], Callable[..., Tensor]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Traced, (self._network,)  # traces can be neither copied nor sent to another process

    def q_values(self, observation: Arrays) -> np.ndarray:
        names, tensors = tuple(observation), tuple(map(torch.from_numpy, observation.values()))
        with torch.inference_mode():
            if names not in self._traces:
                named = dict(zip(names, tensors, strict=True))
                with _Recorder(tensors) as recorder:
                    q = self._network(named, (), named.get(ACTION_MASK))[0]
                self._traces[names] = recorder.function(q)
            return self._traces[names](*tensors).numpy()
