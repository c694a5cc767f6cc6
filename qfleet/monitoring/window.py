"""The run over a stretch of time: the differences between censuses that rates, means and shares are made of."""

import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import psutil

from qfleet.monitoring.census import Census
from qfleet.monitoring.numbers import ratio
from qfleet.supervision.fleet import Pulse
from qfleet_core.records import Evaluation, Report

STALE_AFTER_S = 5.0
STALE_S_PER_MEMBER = 0.01
"""In a large fleet each role is asked for its report less often."""


class Heard(NamedTuple):
    """The last word from one process."""

    kind: str
    number: int
    name: str
    pulse: Pulse
    report: Report
    at: float


@dataclass(frozen=True)
class Snapshot:
    """A census made to last: its members go on changing, so their last words are kept apart."""

    census: Census
    at: float
    heard: Mapping[object, Heard]
    evaluation: Evaluation | None
    machine_idle_s: float
    """Of the supervisor's machine, per core."""

    @classmethod
    def take(cls, census: Census, at: float, evaluation: Evaluation | None) -> Self:
        heard: dict[object, Heard] = {
            member: Heard(member.kind, member.index, member.name, member.pulse, member.report, member.heard_at)
            for member in census.members
            if member.pulse and member.ready
        }
        own = Pulse(cpu_s=time.process_time(), memory_bytes=psutil.Process().memory_info().rss)
        heard["supervisor"] = Heard("supervisor", 0, "supervisor", own, Report(), at)
        return cls(census, at, heard, evaluation, psutil.cpu_times().idle / (os.cpu_count() or 1))


@dataclass(frozen=True)
class Span:
    """One process, from its first word in the window to its last."""

    first: Heard
    last: Heard
    now: Snapshot

    @property
    def silent_s(self) -> float:
        return max(0.0, self.now.at - self.last.at)

    @property
    def stale(self) -> bool:
        return self.silent_s > max(STALE_AFTER_S, STALE_S_PER_MEMBER * len(self.now.heard))

    @property
    def cores(self) -> float | None:
        return self._per_s(self.last.pulse.cpu_s - self.first.pulse.cpu_s)

    def gauge(self, name: str) -> float | None:
        return self.last.report.gauges.get(name)

    def gain(self, *counters: str) -> float:
        now, before = self.last.report.counters, self.first.report.counters
        return sum(now.get(name, 0.0) - before.get(name, 0.0) for name in counters)

    def rate(self, counter: str) -> float | None:
        return self._per_s(self.gain(counter))

    def share(self, phase: str) -> float | None:
        now, before = self.last.report.seconds, self.first.report.seconds
        return ratio(now.get(phase, 0.0) - before.get(phase, 0.0), sum(now.values()) - sum(before.values()))

    def _per_s(self, gain: float) -> float | None:
        return None if self.stale else ratio(gain, self.last.at - self.first.at)


@dataclass(frozen=True)
class Node:
    """The run's processes on one host."""

    host: str
    spans: Sequence[Span]

    @property
    def _processes(self) -> list[Span]:
        """With --local every role is in the supervisor's process, which comes last and so stands for them."""
        return list({span.last.pulse.pid: span for span in self.spans}.values())

    @property
    def cores_used(self) -> float:
        return sum(span.cores or 0.0 for span in self._processes)

    @property
    def memory_bytes(self) -> int:
        return sum(span.last.pulse.memory_bytes for span in self._processes)

    @property
    def cores(self) -> int:
        return max(span.last.pulse.node_cores for span in self.spans)

    @property
    def total_memory_bytes(self) -> int:
        return max(span.last.pulse.node_memory_bytes for span in self.spans)

    def gauge(self, name: str) -> float | None:
        values = [value for span in self.spans if (value := span.gauge(name)) is not None]
        return sum(values) if values else None


class Window:
    def __init__(self, snapshots: Sequence[Snapshot], means_since: Snapshot | None = None) -> None:
        """Rates need a window of several reports. Means do not, and can be made sharper with `means_since`."""
        self._snapshots, self._first, self._last = snapshots, snapshots[0].census, snapshots[-1]
        self._means_since = (means_since or snapshots[0]).census
        self.census, self.evaluation = self._last.census, self._last.evaluation
        self.config = self.census.config
        self.seconds = self.census.seconds - self._first.seconds

    def total(self, name: str) -> float:
        return self.census.totals.get(name, 0.0)

    def gain(self, name: str) -> float:
        return self.total(name) - self._first.totals.get(name, 0.0)

    def rate(self, name: str) -> float:
        return ratio(self.gain(name), self.seconds) or 0.0

    def mean(self, total: str, count: str) -> float | None:
        before = self._means_since.totals
        return ratio(self.total(total) - before.get(total, 0.0), self.total(count) - before.get(count, 0.0))

    def names(self, prefix: str) -> list[str]:
        """What follows the prefix, in the totals that have it."""
        return [name.removeprefix(prefix) for name in self.census.totals if name.startswith(prefix)]

    def phase_seconds(self, kind: str) -> dict[str, float]:
        return {phase: self.gain(f"{kind}.seconds.{phase}") for phase in self.names(f"{kind}.seconds.")}

    def shares(self, kind: str) -> dict[str, float]:
        """A role's time by phase, summing to 1. Empty if it has reported none."""
        phases = self.phase_seconds(kind)
        whole = sum(phases.values())
        return {phase: seconds / whole for phase, seconds in phases.items()} if whole > 0 else {}

    @cached_property
    def spans(self) -> list[Span]:
        earliest: dict[object, Heard] = {}
        for snapshot in reversed(self._snapshots):
            earliest.update(snapshot.heard)
        spans = [Span(earliest[key], last, self._last) for key, last in self._last.heard.items()]
        return sorted(spans, key=lambda span: (span.last.kind == "supervisor", span.last.number))

    @cached_property
    def roles(self) -> defaultdict[str, list[Span]]:
        roles = defaultdict(list)
        for span in self.spans:
            roles[span.last.kind].append(span)
        return roles

    @cached_property
    def nodes(self) -> list[Node]:
        hosts = defaultdict(list)
        for span in self.spans:
            hosts[span.last.pulse.host].append(span)
        return [Node(host, spans) for host, spans in sorted(hosts.items())]

    @property
    def machine_busy(self) -> float:
        """The share of the supervisor's machine that was in use, by anything."""
        return 1 - (ratio(self._last.machine_idle_s - self._snapshots[0].machine_idle_s, self.seconds) or 0.0)

    @property
    def ending(self) -> bool:
        return not self.config.offline and not self.census.actors_wanted
