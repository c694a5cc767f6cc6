"""The run's totals over every incarnation of every role, and the env steps that each actor may still take."""

import math
from collections import defaultdict

from qfleet.supervision.roster import Member


class Ledger:
    """Totals are named `KIND.COUNTER` and `KIND.seconds.PHASE`."""

    def __init__(self, totals: dict[str, float]) -> None:
        self.totals: dict[str, float] = defaultdict(float, totals)
        self._leased: dict[Member, float] = {}
        self._leased_total = 0.0

    @property
    def env_steps(self) -> int:
        return int(self.totals["actor.env_steps"])

    def add_report(self, member: Member) -> None:
        now, before = member.report, member.previous
        for prefix, new, old in (
            ("", now.counters, before.counters),
            ("seconds.", now.seconds, before.seconds),
        ):
            for name, value in new.items():
                self.totals[f"{member.kind}.{prefix}{name}"] += value - old.get(name, 0.0)
        if member.kind == "actor":
            self._set_lease(member, member.orders.allowance - member.counter("env_steps"))

    def add_exit(self, member: Member, *, crashed: bool) -> None:
        self.totals[f"{member.kind}.restarts"] += crashed
        if member.kind == "actor":
            self.totals["actor.dropped_steps"] += max(0, member.counter("env_steps") - member.counter("sent_steps"))
            self._leased_total -= self._leased.pop(member, 0.0)
        if member.kind == "shard" and crashed:
            self.totals["shard.lost_steps"] += member.report.gauges.get("size", 0)

    def add_rollback(self, learner_steps: int) -> None:
        self.totals["learner.lost_steps"] += learner_steps

    def allowance(self, actor: Member, *, budget: int | None, actor_count: int, least: int) -> float:
        """The steps that this actor may have taken in all, so that the actors together stop at the budget.

        Each holds a lease on a part of what is left. Leases follow an actor's pace and shrink toward the end, so
        a slow actor holds up nobody.
        """
        if budget is None:
            return math.inf
        steps, held = actor.counter("env_steps"), self._leased.get(actor, 0.0)
        left = budget - self.env_steps - self._leased_total + held
        pace = steps - actor.previous.counters.get("env_steps", 0.0)
        wanted = min(left, max(least, min(4 * pace, left // max(1, actor_count))))
        self._set_lease(actor, max(held, wanted))
        return steps + self._leased[actor]

    def _set_lease(self, actor: Member, steps: float) -> None:
        lease = max(0.0, steps) if math.isfinite(steps) else 0.0
        self._leased_total += lease - self._leased.get(actor, 0.0)
        self._leased[actor] = lease
