"""What the roles pass to each other and to the supervisor."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol

import numpy as np

from qfleet_core.specs import Arrays

Kind = Literal["actor", "shard", "learner", "evaluator"]
WAIT_S = 0.05


class Stream(IntEnum):
    """The independent random streams of a run."""

    ACTOR = 0
    SHARD = 1
    LEARNER = 2
    EVALUATOR = 3
    USER_EVALUATION = 4
    RECORDING = 5


def generator(seed: int, stream: Stream, index: int = 0, incarnation: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, index, incarnation)))


class Version(NamedTuple):
    incarnation: int
    learner_steps: int


@dataclass(frozen=True)
class Weights:
    """A network's parameters and input statistics."""

    version: Version
    arrays: Arrays


WeightSource = Callable[[Version | None], Weights | None]
"""Gives the newest weights, or None when they are the version given or cannot be had just now."""


@dataclass(frozen=True)
class LearnerState:
    """Everything that the next update depends on: `online/`, `target/` and `optimizer/` arrays, and the step."""

    learner_steps: int
    arrays: Arrays


@dataclass(frozen=True)
class Evaluation:
    """The raw returns of one set of weights. `capped` episodes were cut at eval.max_episode_steps."""

    version: Version
    returns: list[float]
    capped: int = 0
    predicted: float = 0.0
    """The mean greedy value of the episodes' first observations."""
    realised: float = 0.0
    """The mean discounted return that `predicted` estimates."""
    reached_mark: bool = False
    weights: Weights | None = None

    @property
    def mean(self) -> float:
        return float(np.mean(self.returns))


@dataclass(frozen=True)
class Orders:
    """What the supervisor tells a role with each request for its report."""

    env_steps: int = 0
    learner_steps: int = 0
    actor_count: int = 1
    shards: tuple[str, ...] = ()
    allowance: float = float("inf")
    """The env steps that an actor's incarnation may take in all, or the learner_steps that the learner may reach."""
    leave: bool = False
    eval_return: float | None = None


@dataclass
class Report:
    """A role's state. Counters and phase seconds are totals since this incarnation began."""

    counters: dict[str, float] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    gauges: dict[str, float] = field(default_factory=dict)
    evaluations: list[Evaluation] = field(default_factory=list)
    address: str | None = None
    done: bool = False


class Role(Protocol):
    """`follow` and `report` may be called from another thread while `step` runs."""

    def step(self) -> bool:
        """Do a short piece of work, or wait at most WAIT_S for some. Returns whether there was any."""

    def follow(self, orders: Orders) -> None: ...

    def report(self) -> Report: ...

    def close(self) -> None: ...
