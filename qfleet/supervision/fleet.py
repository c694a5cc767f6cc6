"""What the supervisor needs of whatever runs the roles: Ray, or this process."""

import functools
import os
import socket
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Protocol

from qfleet.supervision.roles import Assignment
from qfleet_core import machine
from qfleet_core.records import Kind, LearnerState, Orders, Report
from qfleet_replay.client import Connections


@dataclass(frozen=True)
class Pulse:
    """A role's answer to its orders. `report` is None while it starts, and `error` is set once it has raised."""

    report: Report | None = None
    error: str | None = None
    stuck_s: float = 0.0
    longest_step_s: float | None = None
    cpu_s: float = 0.0
    memory_bytes: int = 0
    pid: int = field(default_factory=os.getpid)
    host: str = field(default_factory=socket.gethostname)
    node_cores: int = field(default_factory=functools.cache(machine.cores))
    node_memory_bytes: int = field(default_factory=functools.cache(machine.memory_bytes))


class Handle(Protocol):
    """One incarnation of a role. A future fails when its process has died."""

    def exchange(self, orders: Orders) -> Future[Pulse]: ...

    def learner_state(self) -> Future[LearnerState]: ...

    def is_misplaced(self) -> bool:
        """Whether the cluster has changed since the launch, so that a role still waiting should be launched anew."""

    def last_output(self) -> str: ...

    def kill(self) -> None: ...


class Fleet(Protocol):
    cores: int
    shares_cores: bool
    """True where any number of roles can start. On a cluster, each waits for a free CPU."""
    in_process: bool
    """True where nothing may depend on how long anything takes."""

    def launch(self, assignment: Assignment, *, replacement: bool) -> Handle: ...

    def connections(self) -> Connections: ...

    def report_every_s(self, members: int) -> float: ...

    def shortage(self, kind: Kind, waited_s: float) -> str | None:
        """For roles that have waited this long for a node: what is needed against what there is, if they do not fit."""

    def advance(self) -> None:
        """Let the roles work for a moment."""

    def close(self) -> None: ...
