"""One shard: a table behind a limiter, safe to call from many threads."""

import secrets
import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from qfleet_core.meter import Meter
from qfleet_core.records import Report
from qfleet_core.specs import ReplaySpec
from qfleet_replay.blocks import Block, check_priorities
from qfleet_replay.calls import Admission, Dumped, NotYet, PriorityUpdate, Sample
from qfleet_replay.limiter import Limiter
from qfleet_replay.table import Table

MAX_SAMPLE_ITEMS = 1 << 20
MAX_PRIORITY_EXPONENT = 2  # with priorities under 1e100, sums of weights stay finite
MAX_WRITERS = 100_000
MAX_WRITER_NAME = 64


class Shard:
    def __init__(
        self,
        spec: ReplaySpec,
        *,
        capacity: int,
        min_size: int = 1,
        samples_per_insert: float | None = None,
        priority_exponent: float = 0.6,
        rng: np.random.Generator | None = None,
    ) -> None:
        if not 1 <= min_size <= capacity:
            raise ValueError(f"min_size {min_size} must be between 1 and the capacity, {capacity}")
        if samples_per_insert is not None and not samples_per_insert > 0:
            raise ValueError(
                f"samples_per_insert is {samples_per_insert}; give a positive number, or None for no limit"
            )
        if not 0 <= priority_exponent <= MAX_PRIORITY_EXPONENT:
            raise ValueError(f"priority_exponent {priority_exponent} must be between 0 and {MAX_PRIORITY_EXPONENT}")
        self.incarnation = secrets.randbits(63)
        self._table = Table(spec, capacity, priority_exponent, rng or np.random.default_rng())
        self._limiter = Limiter(samples_per_insert, min_size)
        self._last_sequence: dict[str, int] = {}
        self._admitted = 0
        self._first_refusal: dict[str, tuple[int, int]] = {}  # (sequence, blocks admitted by then)
        self._lock = threading.Lock()
        self.meter = Meter()

    def insert(
        self, block: Block, writer: str, sequence: int, admission: Admission = Admission.LIMITED
    ) -> NotYet | None:
        started = time.perf_counter()
        if len(writer) > MAX_WRITER_NAME:
            raise ValueError(f"a writer's name has at most {MAX_WRITER_NAME} characters")
        # Asked twice: first so that a refusal does not pay for the check, then for the state after the check.
        with self._lock:
            if sequence > self._last_sequence.get(writer, -1) and (
                refusal := self._refusal(writer, sequence, admission, started)
            ):
                return refusal
        block.check(self._table.spec)
        if block.steps > self._table.capacity:
            raise ValueError(f"a block of {block.steps} steps exceeds the shard's capacity, {self._table.capacity}")
        with self._lock:
            if sequence <= self._last_sequence.get(writer, -1):
                self.meter.count(repeated_blocks=1)
                return None
            if refusal := self._refusal(writer, sequence, admission, started):
                return refusal
            self._table.insert(block)
            self._limiter.inserted(block.steps, earns=admission != Admission.RESTORED)
            self._admitted += 1
            _remember(self._last_sequence, writer, sequence)
        counter = "restored_steps" if admission == Admission.RESTORED else "inserted_steps"
        self.meter.count(**{counter: block.steps}, inserted_blocks=1, busy_s=time.perf_counter() - started)
        return None

    def _refusal(self, writer: str, sequence: int, admission: Admission, started: float) -> NotYet | None:
        refused, admitted_then = self._first_refusal.get(writer, (-1, 0))
        overtaken = self._admitted - admitted_then if refused == sequence else 0
        if admission == Admission.LIMITED and (wait_s := self._limiter.insert_wait_s(overtaken)):
            _remember(self._first_refusal, writer, (sequence, self._admitted - overtaken))
            self.meter.count(refused_inserts=1, busy_s=time.perf_counter() - started)
            return NotYet(wait_s)
        return None

    def sample(self, batch_size: int, batches: int = 1, updates: Sequence[PriorityUpdate] = ()) -> Sample | NotYet:
        started, count = time.perf_counter(), batch_size * batches
        if batch_size < 1 or not 1 <= count <= MAX_SAMPLE_ITEMS:
            raise ValueError(f"a sample has 1 to {MAX_SAMPLE_ITEMS} items, not {batches} x {batch_size}")
        self._apply(updates)
        with self._lock:
            if wait_s := self._limiter.sample_wait_s(count):
                self.meter.count(refused_samples=1, busy_s=time.perf_counter() - started)
                return NotYet(wait_s)
            ids, block = self._table.sample(batch_size, batches)
            self._limiter.sampled(count)
            age = self._table.end_id * count - int(ids.sum())
        self.meter.count(sampled=count, sample_calls=1, sample_age=age, busy_s=time.perf_counter() - started)
        return Sample(self.incarnation, ids, block)

    def update_priorities(self, update: PriorityUpdate) -> None:
        self._apply([update])

    def _apply(self, updates: Sequence[PriorityUpdate]) -> None:
        for _, ids, priorities in updates:
            if (ids.dtype, priorities.dtype, ids.ndim, ids.shape) != (
                np.int64,
                np.float64,
                1,
                priorities.shape,
            ):
                raise ValueError("a priority update has int64 ids and as many float64 priorities")
            check_priorities(priorities)
        for incarnation, ids, priorities in updates:
            with self._lock:
                dropped = self._table.update(ids, priorities) if incarnation == self.incarnation else len(ids)
            self.meter.count(dropped_priorities=dropped)

    def dump(self, from_id: int) -> Dumped:
        with self._lock:
            end_id = self._table.end_id
            block, next_id = self._table.block_from(min(from_id, end_id)) or (None, end_id)
        return Dumped(block, next_id, end_id)

    def stats(self) -> Report:
        table = self._table
        return self.meter.report(size=table.steps, bytes=table.nbytes, capacity=table.capacity)


def _remember(by_writer: dict[str, Any], writer: str, value: Any) -> None:
    by_writer.pop(writer, None)
    by_writer[writer] = value
    if len(by_writer) > MAX_WRITERS:
        del by_writer[next(iter(by_writer))]
