"""Roles as Ray actors, on a private instance or on a cluster."""

import time
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import ray

from qfleet.supervision import shipping
from qfleet.supervision.fleet import Pulse
from qfleet.supervision.roles import Assignment
from qfleet.supervision.shell import Shell
from qfleet_core import machine
from qfleet_core.config import Config
from qfleet_core.records import Kind, LearnerState, Orders
from qfleet_replay.access import Access
from qfleet_replay.client import Connections

TICK_S = 0.05
REPORTS_PER_S = 400
"""What the supervisor asks of all roles together, at most."""


class RayHandle:
    def __init__(self, actor: Any, fleet: "RayFleet") -> None:
        self._actor, self._fleet = actor, fleet
        self._told_of: Any = None

    def exchange(self, orders: Orders) -> Future[Pulse]:
        learner, self._told_of = self._told_of, self._fleet.learner
        return self._actor.exchange.remote(orders, None if learner is self._told_of else self._told_of).future()

    def learner_state(self) -> Future[LearnerState]:
        return self._actor.learner_state.remote().future()

    def kill(self) -> None:
        ray.kill(self._actor)


class RayFleet:
    """Ray restarts nothing here: a replacement needs a new seed, a checkpoint or a snapshot from the supervisor."""

    def __init__(self, config: Config, logs: Path, *, private: bool) -> None:
        self.shares_cores = private
        self.cores = machine.cores() if private else int(ray.cluster_resources().get("CPU", 0))
        self.learner: Any = None
        self._device, self._logs = config.learner.device, logs
        self._access = Access.generate(tls=config.replay.tls)
        self._parcels = {} if private else shipping.pack(config, ray.put)
        self._shell = ray.remote(Shell)

    def launch(self, assignment: Assignment) -> RayHandle:
        needs = self._needs(assignment.kind)
        actor = self._shell.options(
            num_cpus=needs.pop("CPU", 0),
            num_gpus=needs.pop("GPU", 0),
            resources=needs,
            scheduling_strategy="DEFAULT" if self.shares_cores else "SPREAD",
            max_concurrency=4,
            enable_task_events=False,
        ).remote(assignment, self._access, self._parcels.get(assignment.kind, {}), self._logs)
        if assignment.kind == "learner":
            self.learner = actor
        return RayHandle(actor, self)

    def _needs(self, kind: Kind) -> dict[str, float]:
        """Where nodes offer a `qfleet_learner` or `qfleet_shard` resource, that role takes one in place of a CPU."""
        if self.shares_cores or kind == "evaluator":
            return {}
        offered = ray.cluster_resources()
        needs = {f"qfleet_{kind}" if f"qfleet_{kind}" in offered else "CPU": 1.0}
        if kind == "learner" and self._device != "cpu" and (self._device != "auto" or "GPU" in offered):
            needs["GPU"] = 1.0
        return needs

    def shortage(self, kind: Kind, waiting: int) -> str | None:
        free, offered = ray.available_resources(), ray.cluster_resources()
        lacking = [
            f"{amount * waiting:g} {name} needed, {free.get(name, 0):g} of the cluster's {offered.get(name, 0):g} free"
            for name, amount in self._needs(kind).items()
            if free.get(name, 0) < amount * waiting
        ]
        return "; ".join(lacking) or None

    def connections(self) -> Connections:
        return Connections(self._access)

    def report_every_s(self, members: int) -> float:
        return max(0.25 if members <= 16 else 1.0, members / REPORTS_PER_S)

    def advance(self) -> None:
        time.sleep(TICK_S)

    def close(self) -> None:
        """Ray ends a driver's actors when it disconnects."""
