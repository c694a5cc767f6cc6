"""How many threads a learner on a CPU computes with."""

import time

import psutil
import torch

from qfleet_core.config import Config
from qfleet_core.encoders import Image
from qfleet_learner.update import Update

PERIOD_S = 0.5
HALVES_FROM_CORES = 1.25
SMALLEST_HALVED_BATCH = 64


class ThreadShare:
    """Takes the cores that other processes leave, and no more.

    An operation ends when its slowest thread does, so a thread that must share a core makes the update slower than
    having no such thread. What actors leave depends on the env, the ratio and the moment, so it is measured.

    Two halves of a batch wait for each other only once, so they gain from part of a core, and they also share the
    work on tiles, which torch's threads do not.
    """

    def __init__(self, config: Config, update: Update) -> None:
        self._most, self._update = torch.get_num_threads(), update
        is_tiled = any(isinstance(part, Image) for part in update.online.modules())
        self._may_halve = is_tiled and config.learner.batch_size >= SMALLEST_HALVED_BATCH
        self._last = self._reading()
        torch.set_num_threads(1)

    @staticmethod
    def _reading() -> tuple[float, float]:
        """The time, and the CPU seconds so far that were either idle or this process's."""
        process, cpus = psutil.Process(), psutil.cpu_times(percpu=True)
        allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(cpus))
        return time.monotonic(), time.process_time() + sum(cpu.idle for i, cpu in enumerate(cpus) if i in allowed)

    def adjust(self) -> None:
        if self._most > 1 and time.monotonic() - self._last[0] >= PERIOD_S:
            before, self._last = self._last, self._reading()
            free = (self._last[1] - before[1]) / (self._last[0] - before[0])
            threads = max(1, min(self._most, round(free)))
            self._update.in_halves = self._may_halve and free >= HALVES_FROM_CORES and threads <= 2
            torch.set_num_threads(1 if self._update.in_halves else threads)
