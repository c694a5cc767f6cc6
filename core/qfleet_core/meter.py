"""Counters, and a stopwatch that splits a role's time into phases."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable

from qfleet_core.records import Report


class Meter:
    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._counters: dict[str, float] = defaultdict(float)
        self._seconds: dict[str, float] = defaultdict(float)
        self._lap_start = clock()

    def count(self, **amounts: float) -> None:
        with self._lock:
            for name, amount in amounts.items():
                self._counters[name] += amount

    def restart(self) -> None:
        """Leave the time so far out of every phase."""
        self._lap_start = self._clock()

    def lap(self, phase: str) -> None:
        """Charge the time since the last lap to `phase`, so that the phases add up to all the time."""
        now = self._clock()
        self._seconds[phase] += now - self._lap_start
        self._lap_start = now

    def report(self, **gauges: float) -> Report:
        with self._lock:
            return Report(dict(self._counters), dict(self._seconds), gauges)
