"""Where each role is wired together. Imports are local so that a shard's process never loads torch."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass

from qfleet_core import machine, sizing
from qfleet_core.config import Config
from qfleet_core.errors import NotFinite, UsageError
from qfleet_core.items import replay_spec
from qfleet_core.records import Kind, LearnerState, Orders, Report, Role, Stream, WeightSource, generator
from qfleet_core.specs import EnvSpec
from qfleet_replay.client import Connections
from qfleet_replay.shard import Shard


@dataclass(frozen=True)
class Assignment:
    """All that one incarnation of a role starts from."""

    kind: Kind
    index: int
    incarnation: int
    config: Config
    spec: EnvSpec
    state: LearnerState | None = None

    @property
    def name(self) -> str:
        return f"{self.kind} {self.index}" if self.kind in ("actor", "shard") else self.kind


@dataclass(frozen=True)
class Wiring:
    """How a role reaches the others: across processes, or within one."""

    connections: Connections
    weights: WeightSource
    serve: Callable[[Shard], str]
    """Makes a shard reachable, and gives its address."""
    clock: Callable[[], float]
    threaded: bool


class ShardRole:
    """A shard only answers calls, so it has no steps of its own."""

    def __init__(self, shard: Shard, address: str) -> None:
        self._shard, self._address = shard, address

    def step(self) -> bool:
        return False

    def follow(self, orders: Orders) -> None:
        pass

    def report(self) -> Report:
        report = self._shard.stats()
        report.address = self._address
        return report

    def close(self) -> None:
        pass


def describe(error: BaseException) -> str:
    """What the user is shown of a role's exception."""
    return str(error) if isinstance(error, NotFinite | UsageError) else "".join(traceback.format_exception(error))


def build(assignment: Assignment, wiring: Wiring) -> Role:
    kind, config, spec = assignment.kind, assignment.config, assignment.spec
    rng = generator(config.seed, Stream[kind.upper()], assignment.index, assignment.incarnation)
    machine.keep_freed_memory()
    if kind == "shard":
        shard = Shard(
            replay_spec(config, spec),
            capacity=sizing.shard_capacity(config),
            min_size=sizing.shard_min_size(config),
            samples_per_insert=sizing.shard_ratio(config),
            priority_exponent=config.replay.priority_exponent,
            rng=rng,
        )
        return ShardRole(shard, wiring.serve(shard))

    machine.import_torch()
    import torch

    torch.set_flush_denormal(True)
    if kind == "learner":
        from qfleet_learner.learner import Learner

        torch.set_num_threads(sizing.learner_threads(config, machine.cores()))
        return Learner(
            config,
            spec,
            incarnation=assignment.incarnation,
            rng=rng,
            connections=wiring.connections,
            state=assignment.state,
            threaded=wiring.threaded,
        )

    from qfleet_actor.actor import Actor
    from qfleet_actor.evaluator import Evaluator
    from qfleet_actor.making import seed_global_generators

    seed_global_generators(rng)
    if wiring.threaded:
        torch.set_num_threads(1)
    if kind == "evaluator":
        return Evaluator(config, spec, rng=rng, weights=wiring.weights, clock=wiring.clock)
    return Actor(
        config,
        spec,
        index=assignment.index,
        rng=rng,
        connections=wiring.connections,
        weights=wiring.weights,
        threaded=wiring.threaded,
    )
