"""Keeps what runs equal to what is wanted: starts roles, hears from them, and replaces the dead and the hung."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from qfleet.supervision.fleet import Fleet, Handle, Pulse
from qfleet.supervision.roles import Assignment
from qfleet_core.config import SupervisorConfig
from qfleet_core.errors import RunFailed
from qfleet_core.records import Kind, Orders, Report

LEAVE_TIMEOUT_S = 10.0
PLACEMENT_EVERY_S = 1.0
SLOW_PLACEMENT_S = 60.0
SETTLED_AFTER_S = 10.0
BRIEF_LIFE_WEIGHT = 0.25
"""What a death counts toward supervisor.max_failures when the role did work, but only for a moment."""
PLACED_AFTER: dict[Kind, tuple[Kind, ...]] = {"shard": ("learner",), "actor": ("learner", "shard")}
"""On a cluster, a shard could take the GPU node's last CPU, and actors all that the run cannot do without."""
PROOF_OF_WORK = {
    "actor": "sent_steps",
    "shard": "inserted_steps",
    "learner": "samples",
    "evaluator": "evaluations",
}


@dataclass(eq=False)
class Member:
    kind: Kind
    index: int
    name: str
    handle: Handle
    launched_at: float
    pulse: Pulse | None = None
    """None until the role has been placed on a node."""
    report: Report = field(default_factory=Report)
    previous: Report = field(default_factory=Report)
    heard_at: float = 0.0
    asked_at: float = -math.inf
    answer: Future[Pulse] | None = None
    orders: Orders = field(default_factory=lambda: Orders(allowance=0))
    leaving_since: float | None = None
    ready_at: float | None = None

    @property
    def ready(self) -> bool:
        return bool(self.pulse and self.pulse.report)

    def counter(self, name: str) -> float:
        return self.report.counters.get(name, 0.0)


class Roster:
    def __init__(
        self,
        config: SupervisorConfig,
        fleet: Fleet,
        *,
        assign: Callable[[Kind, int], Assignment],
        on_report: Callable[[Member], None],
        on_exit: Callable[[Member, str | None], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`on_exit` gets the cause when a role died or hung, and None when it left as asked."""
        self._config, self._fleet, self._clock = config, fleet, clock
        self._assign, self._on_report, self._on_exit = assign, on_report, on_exit
        self.members: list[Member] = []
        self.wanted: dict[Kind, int] = {}
        self.shortages: dict[Kind, str] = {}
        self.restarts: Counter[str] = Counter()
        self._failures: dict[str, list[float]] = defaultdict(list)
        self._placement_checked_at = clock()

    def of(self, kind: Kind) -> list[Member]:
        return sorted((member for member in self.members if member.kind == kind), key=lambda member: member.index)

    def tick(self, orders_for: Callable[[Member], Orders], *, hurry: bool = False) -> None:
        self._reconcile()
        every_s = 0.0 if hurry else self._fleet.report_every_s(len(self.members))
        for member in list(self.members):
            if not member.answer and self._clock() - member.asked_at >= every_s:
                member.orders, member.asked_at = orders_for(member), self._clock()
                member.answer = member.handle.exchange(member.orders)
            cause = self._hear(member) or self._hang(member)
            if cause or self._has_left(member):
                self._remove(member, cause)
        if self._clock() - self._placement_checked_at >= PLACEMENT_EVERY_S:
            self._check_placement()

    def _reconcile(self) -> None:
        staying = {(member.kind, member.index): member for member in self.members if member.leaving_since is None}
        for (kind, index), member in staying.items():
            if index >= self.wanted[kind]:
                member.leaving_since = self._clock()
        for kind in "learner", "shard", "actor", "evaluator":
            if not self._fleet.shares_cores and self._unplaced(*PLACED_AFTER.get(kind, ())):
                continue
            for index in range(self.wanted[kind]):
                if (kind, index) not in staying:
                    assignment = self._assign(kind, index)
                    handle = self._fleet.launch(assignment, replacement=assignment.name in self.restarts)
                    self.members.append(Member(kind, index, assignment.name, handle, self._clock()))

    def _unplaced(self, *kinds: Kind) -> list[Member]:
        return [member for member in self.members if member.kind in kinds and not member.pulse]

    def _hear(self, member: Member) -> str | None:
        if not member.answer or not member.answer.done():
            return None
        answer, member.answer = member.answer, None
        if error := answer.exception():
            return f"died ({_cause(error)})"
        pulse = answer.result()
        if not member.pulse:
            member.launched_at = self._clock()
        member.pulse, member.heard_at = pulse, self._clock()
        if pulse.report:
            member.previous, member.report = member.report, pulse.report
            member.ready_at = self._clock() if member.ready_at is None else member.ready_at
            proof = PROOF_OF_WORK[member.kind]
            is_working = member.counter(proof) > member.previous.counters.get(proof, 0.0)
            if is_working and self._clock() - member.ready_at >= SETTLED_AFTER_S:
                self._failures.pop(member.name, None)
            self._on_report(member)
        if pulse.error:
            self._remove(member, None)
            raise RunFailed(f"{member.name} on {pulse.host} failed: {pulse.error.strip()}")
        return None

    def _hang(self, member: Member) -> str | None:
        pulse, now = member.pulse, self._clock()
        if not pulse:
            return None
        if not member.ready:
            waited_s = now - member.launched_at
            return f"did not start within {waited_s:.0f} s" if waited_s > self._config.start_timeout_s else None
        limit_s = max(self._config.hang_timeout_s, 10 * (pulse.longest_step_s or 0))
        # An env's slow step may keep its process from answering. An update does not.
        silence_s = self._config.hang_timeout_s if member.kind == "learner" else limit_s
        if member.answer and now - member.asked_at > silence_s:
            return f"was silent for {now - member.asked_at:.0f} s"
        # A first update may compile kernels or tune them.
        if member.kind == "learner" and pulse.longest_step_s is None:
            limit_s = self._config.start_timeout_s
        return f"was stuck in one step for {pulse.stuck_s:.0f} s" if pulse.stuck_s > limit_s else None

    def _has_left(self, member: Member) -> bool:
        if member.leaving_since is None:
            return not member.pulse and member.handle.is_misplaced()
        return member.report.done or not member.ready or self._clock() - member.leaving_since > LEAVE_TIMEOUT_S

    def _remove(self, member: Member, cause: str | None) -> None:
        member.handle.kill()
        self.members.remove(member)
        self._on_exit(member, cause)
        if cause and member.leaving_since is None:
            self.restarts[member.name] += 1
            failures = self._failures[member.name]
            # An evaluator can play for minutes before it has anything to show.
            got_going = member.ready if member.kind == "evaluator" else member.counter(PROOF_OF_WORK[member.kind])
            failures.append(BRIEF_LIFE_WEIGHT if got_going else 1.0)
            if sum(failures) >= self._config.max_failures:
                output = member.handle.last_output()
                raise RunFailed(
                    f"{member.name} failed {len(failures)} times in a row, each time soon after it started. "
                    f"The last time{f', on {member.pulse.host},' if member.pulse else ''} it {cause}."
                    + (f" Its last output:\n{output}" if output else "")
                )

    def _check_placement(self) -> None:
        """Actors may wait for the autoscaler for good, so long as one runs. Any other wait ends the run in time."""
        self._placement_checked_at = now = self._clock()
        self.shortages = {}
        for kind in self.wanted:
            if not (waiting := self._unplaced(kind)):
                continue
            waited_s = now - waiting[0].launched_at
            who = f"{len(waiting)} {kind}s" if len(waiting) > 1 else waiting[0].name
            if shortage := self._fleet.shortage(kind, waited_s):
                self.shortages[kind] = f"{who} cannot be placed: {shortage}"
            elif waited_s > SLOW_PLACEMENT_S:
                self.shortages[kind] = f"{who} still to be started by Ray; no single node may have room"
            can_do_without = kind == "actor" and len(waiting) < len(self.of(kind))
            if waited_s > self._config.start_timeout_s and not can_do_without:
                why = self.shortages.get(kind, f"{who} was never started by Ray")
                raise RunFailed(f"{why} (after supervisor.start_timeout_s, {self._config.start_timeout_s:g} s)")


def _cause(error: BaseException) -> str:
    """Ray's last line, without its list of what can make a process end."""
    line = (str(error).strip().splitlines() or [type(error).__name__])[-1].strip()
    return "its process ended" if "connection error code 2" in line else line[:300]
