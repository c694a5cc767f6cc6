"""What the learner trains on next: replay, demonstrations, or batches that are part each."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from qfleet_core import sizing
from qfleet_core.config import Config
from qfleet_core.meter import Meter
from qfleet_core.specs import EnvSpec
from qfleet_learner.batches import DEMONSTRATED, Tensors
from qfleet_learner.demos import demonstration_shard
from qfleet_learner.pipeline import Group, Pipeline
from qfleet_learner.update import STATISTICS
from qfleet_replay.calls import Replay
from qfleet_replay.client import Connections


class Meal:
    """Batches to train on in turn. Each joins one batch of every group, and its results are split between them."""

    def __init__(self, groups: list[Group], extra: Tensors) -> None:
        self._groups, self._extra = groups, extra
        for group in groups:
            group.slot.acquire()

    @property
    def sample(self) -> Tensors:
        """All the first group's items."""
        return self._groups[0].slot.tensors

    def train(self, update: Callable[[Tensors], Tensor], most: float) -> int:
        """Returns the number of updates made."""
        slots = [group.slot for group in self._groups]
        count = int(min(most, len(slots[0].batches)))
        for index in range(count):
            parts = [slot.batches[index] for slot in slots]
            if len(parts) == 1:
                slots[0].record(update(parts[0] | self._extra))
                continue
            result = update({name: torch.cat([part[name] for part in parts]) for name in parts[0]} | self._extra)
            *priorities, statistics = result.split([*(len(part["action"]) for part in parts), len(STATISTICS)])
            for slot, own in zip(slots, priorities, strict=True):
                slot.record(torch.cat([own, statistics]))
        return count

    def finish(self) -> None:
        for group in self._groups:
            group.finish()


class Feed:
    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        device: torch.device,
        connections: Connections,
        meter: Meter,
        rng: np.random.Generator,
        *,
        threaded: bool,
    ) -> None:
        def pipeline(shards: Callable[[], Sequence[Replay]], count: int, batch_size: int, meter: Meter) -> Pipeline:
            return Pipeline(config, spec, device, shards, count, batch_size, meter, threaded=threaded)

        whole, replayed = config.learner.batch_size, sizing.replay_batch_size(config)
        self._offline = config.offline
        self._online: list[Pipeline] = []
        self._demos_alone: list[Pipeline] = []
        self._taken: list[Group] = []
        self._flags: dict[bool, Tensors] = {False: {}, True: {}}
        if not config.offline:
            shards = int(config.replay.shards)
            self._online.append(pipeline(lambda: list(connections.clients.values()), shards, replayed, meter))
        if config.demos.path:
            demos = [demonstration_shard(config, spec, rng)]
            self._demos_alone.append(pipeline(lambda: demos, 1, whole, meter))
            if not config.offline:
                self._online.append(pipeline(lambda: demos, 1, whole - replayed, Meter()))
            for alone in self._flags:
                self._flags[alone] = {DEMONSTRATED: torch.arange(whole, device=device) >= (0 if alone else replayed)}

    def take(self, *, pretraining: bool) -> Meal | None:
        """Waits briefly. Once `pretraining` is false it stays so."""
        alone = pretraining or self._offline
        for pipeline in (self._demos_alone if alone else self._online)[len(self._taken) :]:
            if not (group := pipeline.take()):
                return None
            self._taken.append(group)
        groups, self._taken = self._taken, []
        return Meal(groups, self._flags[alone])

    def close(self) -> None:
        for pipeline in self._online + self._demos_alone:
            pipeline.close()
