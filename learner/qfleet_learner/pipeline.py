"""Keeps decoded batches ready ahead of the update, and returns their priorities behind it."""

import functools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from qfleet_core import chores, sizing
from qfleet_core.config import Config
from qfleet_core.errors import NotFinite
from qfleet_core.items import replay_spec
from qfleet_core.meter import Meter
from qfleet_core.records import WAIT_S
from qfleet_core.specs import EnvSpec, ReplaySpec
from qfleet_learner.batches import WEIGHT
from qfleet_learner.slots import CudaSlot, Slot
from qfleet_learner.update import STATISTICS
from qfleet_replay.calls import NotYet, PriorityUpdate, Replay, Sample, Unreachable

SLOTS_PER_SHARD = 2
NO_SHARD_PAUSE_S = 0.05


@dataclass(frozen=True)
class Group:
    """Batches from one shard, ready on the device. Call `finish` once they have been trained on."""

    slot: Slot
    finish: Callable[[], None]


class Feeder:
    """Fetches from one shard into slots of its own, so that a slow or dead shard holds up nothing else."""

    def __init__(
        self,
        config: Config,
        spec: ReplaySpec,
        slots: list[Slot],
        *,
        position: int,
        shards: Callable[[], Sequence[Replay]],
        ready: deque[Group],
        meter: Meter,
        signal: threading.Condition | None,
    ) -> None:
        self._config, self._spec, self._position = config, spec, position
        self._shards, self._ready, self._meter = shards, ready, meter
        self._free = deque(slots)
        self._used: deque[tuple[Slot, Sample]] = deque()
        self._updates: list[PriorityUpdate] = []
        self.chore = chores.Chore(self._work, signal)

    def _finish(self, slot: Slot, sample: Sample) -> None:
        slot.release()
        self._used.append((slot, sample))
        self.chore.nudge()

    def _work(self) -> float:
        while self._used:
            self._collect(*self._used.popleft())
        if not self._free:
            return chores.IDLE_S
        shards = self._shards()
        if self._position >= len(shards):
            return NO_SHARD_PAUSE_S
        slot = self._free[0]
        batch_size = len(slot.batches[0][WEIGHT])
        updates, self._updates = self._updates, []
        started = time.perf_counter()
        try:
            sample = shards[self._position].sample(batch_size, len(slot.batches), updates)
        except Unreachable:
            self._meter.count(unanswered_samples=1)
            return NO_SHARD_PAUSE_S
        if isinstance(sample, NotYet):
            return sample.retry_after_s
        fetched = time.perf_counter()
        sample.block.decode(self._spec, slot.arrays)
        slot.arrays[WEIGHT][:] = sample.importance_weights(batch_size, self._config.replay.importance_exponent)
        slot.upload()
        self._meter.count(fetches=1, fetch_s=fetched - started, decode_s=time.perf_counter() - fetched)
        self._ready.append(Group(self._free.popleft(), functools.partial(self._finish, slot, sample)))
        return 0.0

    def _collect(self, slot: Slot, sample: Sample) -> None:
        results = slot.results()
        if not np.isfinite(results).all():
            raise NotFinite(
                "the loss or its gradient is no longer finite, so learning has diverged; "
                "lower learner.learning_rate or scale the rewards down"
            )
        priorities, statistics = results[:, : -len(STATISTICS)].ravel(), results[:, -len(STATISTICS) :]
        self._meter.count(**dict(zip(STATISTICS, statistics.sum(axis=0).tolist(), strict=True)), measured=len(results))
        if self._config.replay.priority_exponent and not self._config.offline:
            ids = sample.ids[: len(priorities)]
            self._updates.append(PriorityUpdate(sample.incarnation, ids, priorities.astype(np.float64)))
        self._free.append(slot)


class Pipeline:
    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        device: torch.device,
        shards: Callable[[], Sequence[Replay]],
        shard_count: int,
        batch_size: int,
        meter: Meter,
        *,
        threaded: bool,
    ) -> None:
        shape = replay_spec(config, spec), batch_size, sizing.group_size(config, spec), device
        stream = torch.cuda.Stream(priority=-1) if device.type == "cuda" else None
        self._ready: deque[Group] = deque()
        self._signal = threading.Condition() if threaded else None
        self._chores = [
            Feeder(
                config,
                shape[0],
                [
                    CudaSlot(*shape, stream) if stream else Slot(*shape)
                    for _ in range(SLOTS_PER_SHARD if threaded else 1)
                ],
                position=position,
                shards=shards,
                ready=self._ready,
                meter=meter,
                signal=self._signal,
            ).chore
            for position in range(shard_count)
        ]

    def take(self) -> Group | None:
        """The oldest group that is ready, after a brief wait."""
        return self._ready.popleft() if chores.until(lambda: self._ready, self._chores, self._signal, WAIT_S) else None

    def close(self) -> None:
        for chore in self._chores:
            chore.close()
