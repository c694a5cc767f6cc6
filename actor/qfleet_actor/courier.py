"""An actor's traffic, kept off its stepping path: blocks out, weights in."""

import threading
from collections import deque

from qfleet_core import chores
from qfleet_core.meter import Meter
from qfleet_core.records import WAIT_S, Weights, WeightSource
from qfleet_replay.blocks import Block
from qfleet_replay.calls import Admission
from qfleet_replay.client import Connections
from qfleet_replay.writer import Writer


class Courier:
    def __init__(
        self,
        connections: Connections,
        source: WeightSource,
        first_shard: int,
        meter: Meter,
        *,
        threaded: bool,
    ) -> None:
        self._connections, self._source, self._meter = connections, source, meter
        self._writer = Writer(first_shard, meter) if threaded else Writer(first_shard, meter, clock=None)
        self._outbox: deque[Block] = deque()
        self._fetch_due = False
        self.admission = Admission.LIMITED
        self.weights: Weights | None = None
        self._signal = threading.Condition() if threaded else None
        self._chore = chores.Chore(self._work, self._signal)

    def send(self, block: Block | None) -> None:
        if block:
            self._outbox.append(block)
        self._chore.nudge()

    def delivered(self) -> bool:
        """Wait briefly for every block to be stored."""
        return chores.until(lambda: not self._outbox, [self._chore], self._signal, WAIT_S)

    def refresh(self) -> None:
        """Ask for newer weights, without waiting for them."""
        self._fetch_due = True
        self._chore.nudge()

    def has_weights(self) -> bool:
        """Wait briefly for the first weights."""
        if not self.weights:
            self.refresh()
        return chores.until(lambda: self.weights, [self._chore], self._signal, WAIT_S)

    def close(self) -> None:
        self._chore.close()

    def _work(self) -> float:
        if self._fetch_due:
            self._fetch_due = False
            self.weights = self._source(self.weights.version if self.weights else None) or self.weights
        if not self._outbox:
            return chores.IDLE_S
        block = self._outbox[0]
        if wait_s := self._writer.offer(block, self._connections.clients, self.admission):
            return min(wait_s, 1.0)
        self._meter.count(sent_steps=block.steps)
        self._outbox.popleft()
        return 0.0
