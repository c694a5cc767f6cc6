"""A shard's calls as Python types. A shard in this process and one over gRPC both fit `Replay`."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np

from qfleet_core.records import Report
from qfleet_replay.blocks import Block


class Admission(IntEnum):
    LIMITED = 0
    FLUSHED = 1
    RESTORED = 2


class Unreachable(ConnectionError):
    """The shard did not answer. The call may or may not have taken effect."""


class NotYet(NamedTuple):
    retry_after_s: float


class PriorityUpdate(NamedTuple):
    incarnation: int
    ids: np.ndarray
    priorities: np.ndarray


@dataclass(frozen=True)
class Sample:
    incarnation: int
    ids: np.ndarray
    block: Block

    def importance_weights(self, batch_size: int, exponent: float) -> np.ndarray:
        """(smallest sampling weight in the batch / the item's sampling weight) ** exponent."""
        drawn = self.block.priorities.reshape(-1, batch_size)
        return ((drawn.min(axis=1, keepdims=True) / drawn) ** exponent).astype(np.float32).ravel()

    def update(self, priorities: np.ndarray) -> PriorityUpdate:
        return PriorityUpdate(self.incarnation, self.ids, np.array(priorities, np.float64))


class Dumped(NamedTuple):
    block: Block | None
    next_id: int
    end_id: int


class Replay(Protocol):
    def insert(
        self, block: Block, writer: str, sequence: int, admission: Admission = Admission.LIMITED
    ) -> NotYet | None: ...

    def sample(self, batch_size: int, batches: int = 1, updates: Sequence[PriorityUpdate] = ()) -> Sample | NotYet: ...

    def update_priorities(self, update: PriorityUpdate) -> None: ...

    def dump(self, from_id: int) -> Dumped: ...

    def stats(self) -> Report: ...
