"""What the supervisor knows at one moment. Every metric is computed from these."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from qfleet.supervision.roster import Member
from qfleet_core.config import Config
from qfleet_core.records import Kind
from qfleet_core.specs import EnvSpec


@dataclass(frozen=True)
class Census:
    config: Config
    spec: EnvSpec
    seconds: float
    totals: Mapping[str, float]
    """`KIND.COUNTER` and `KIND.seconds.PHASE`, over all incarnations and resumes."""
    learner_steps: int
    eval_return: float | None
    best_return: float | None
    members: tuple[Member, ...] = ()
    actors_wanted: int = 0
    restarts: Mapping[str, int] = field(default_factory=dict)
    """By member name, since the last resume."""
    notices: tuple[str, ...] = ()
    """Things that the user should fix: roles that cannot be placed, an edit that was not applied."""

    def ready(self, kind: Kind) -> list[Member]:
        return sorted((m for m in self.members if m.kind == kind and m.ready), key=lambda member: member.index)
