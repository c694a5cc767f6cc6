"""The buffers that one fetched group of batches passes through, from decoding to its new priorities."""

import numpy as np
import torch
from torch import Tensor

from qfleet_core.specs import Field, ReplaySpec
from qfleet_learner.batches import WEIGHT, Tensors
from qfleet_learner.update import STATISTICS
from qfleet_replay.blocks import decoded_fields


class Slot:
    """On a CPU the update reads the arrays that the samples were decoded into."""

    pinned = False

    def __init__(self, spec: ReplaySpec, batch_size: int, group: int, device: torch.device) -> None:
        fields = decoded_fields(spec) | {WEIGHT: Field("float32")}
        self._host = {
            name: torch.empty(group * batch_size, *f.shape, dtype=getattr(torch, f.dtype), pin_memory=self.pinned)
            for name, f in fields.items()
        }
        self.arrays = {name: tensor.numpy() for name, tensor in self._host.items()}
        self.tensors = {name: tensor.to(device) for name, tensor in self._host.items()}
        self.batches: list[Tensors] = [
            {name: tensor[start : start + batch_size] for name, tensor in self.tensors.items()}
            for start in range(0, group * batch_size, batch_size)
        ]
        self._results = torch.empty(group, batch_size + len(STATISTICS), pin_memory=self.pinned)
        self._recorded = 0

    def upload(self) -> None:
        """In the fetching thread, once the arrays are filled."""

    def acquire(self) -> None:
        """In the learner's thread, before the first update."""
        self._recorded = 0

    def record(self, result: Tensor) -> None:
        self._results[self._recorded].copy_(result, non_blocking=True)
        self._recorded += 1

    def release(self) -> None:
        """In the learner's thread, after the last update."""

    def results(self) -> np.ndarray:
        """In the fetching thread: a row for each update that was made."""
        return self._results[: self._recorded].numpy()


class CudaSlot(Slot):
    """Copies run on a side stream. Events order them against the updates, so the learner's thread never waits."""

    pinned = True

    def __init__(
        self, spec: ReplaySpec, batch_size: int, group: int, device: torch.device, stream: torch.cuda.Stream
    ) -> None:
        super().__init__(spec, batch_size, group, device)
        self._stream = stream
        self._uploaded, self._used = torch.cuda.Event(), torch.cuda.Event(blocking=True)

    def upload(self) -> None:
        torch.cuda.set_device(self._stream.device)  # each thread has a current device of its own
        with torch.cuda.stream(self._stream):
            for name, tensor in self.tensors.items():
                tensor.copy_(self._host[name], non_blocking=True)
            self._uploaded.record()

    def acquire(self) -> None:
        super().acquire()
        self._uploaded.wait()

    def release(self) -> None:
        self._used.record()

    def results(self) -> np.ndarray:
        self._used.synchronize()
        return super().results()
