"""Spreads one writer's blocks over the shards."""

import time
import uuid
from collections.abc import Callable, Mapping

from qfleet_core.meter import Meter
from qfleet_replay.blocks import Block
from qfleet_replay.calls import Admission, NotYet, Replay, Unreachable

UNREACHABLE_PAUSE_S = 0.5
NO_SHARD_PAUSE_S = 0.05


class Writer:
    """Offers each block to the shards in rotation and moves on after a refusal, so none holds it up."""

    def __init__(self, first_shard: int, meter: Meter, clock: Callable[[], float] | None = time.monotonic) -> None:
        """With no clock, advice on when to come back is ignored, and every run rotates alike."""
        self._name, self._sequence = uuid.uuid4().hex, 0
        self._turn, self._meter, self._clock = first_shard, meter, clock
        self._not_before: dict[str, float] = {}

    def offer(self, block: Block, shards: Mapping[str, Replay], admission: Admission = Admission.LIMITED) -> float:
        """Try each shard at most once. Returns 0 once the block is stored, else the time to the next try."""
        names = list(shards)
        self._not_before = {name: self._not_before.get(name, 0.0) for name in names}
        for turn in range(self._turn, self._turn + len(names)):
            name = names[turn % len(names)]
            if self._clock and admission == Admission.LIMITED and self._clock() < self._not_before[name]:
                continue
            refusal = self._insert(shards[name], block, admission)
            if refusal is None:
                self._turn, self._sequence = turn + 1, self._sequence + 1
                return 0.0
            self._not_before[name] = self._now() + refusal.retry_after_s
        return max(min(self._not_before.values()) - self._now(), 1e-4) if names else NO_SHARD_PAUSE_S

    def _now(self) -> float:
        return self._clock() if self._clock else 0.0

    def _insert(self, shard: Replay, block: Block, admission: Admission) -> NotYet | None:
        # An unanswered block may have been stored. Asking the same shard again settles that without a copy.
        for _ in range(2):
            started = time.perf_counter()
            try:
                refusal = shard.insert(block, self._name, self._sequence, admission)
            except Unreachable:
                self._meter.count(unanswered_inserts=1)
            else:
                self._meter.count(insert_calls=1, insert_s=time.perf_counter() - started)
                return refusal
        return NotYet(UNREACHABLE_PAUSE_S)
