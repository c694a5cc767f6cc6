"""A whole update replayed as one CUDA graph, so that Python's cost per kernel is paid once."""

from collections.abc import Callable

import torch
from torch import Tensor

from qfleet_learner.batches import Tensors

EAGER_CALLS = 3


class Graphed:
    """Behaves like `function`, which must never wait for the device. Each call overwrites the last result.

    The first calls are real ones, run eagerly on a side stream, so that cuDNN and the allocator have settled
    before the capture.
    """

    def __init__(self, function: Callable[[Tensors], Tensor]) -> None:
        self._function = function
        self._stream = torch.cuda.Stream()
        self._inputs: Tensors = {}
        self._graph: torch.cuda.CUDAGraph | None = None
        self._calls = 0

    def __call__(self, tensors: Tensors) -> Tensor:
        self._inputs = self._inputs or {name: torch.empty_like(tensor) for name, tensor in tensors.items()}
        for name, tensor in tensors.items():
            self._inputs[name].copy_(tensor)
        self._calls += 1
        if self._calls <= EAGER_CALLS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                self._output = self._function(self._inputs)
            torch.cuda.synchronize()
            return self._output
        if self._graph is None:
            self._graph = torch.cuda.CUDAGraph()
            # The pipeline's threads go on copying while this thread captures.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._output = self._function(self._inputs)
        self._graph.replay()
        return self._output
