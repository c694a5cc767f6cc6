"""Roles as Ray actors: on the run's private instance, or on a cluster."""

import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from threading import Condition
from typing import Any

import ray

from qfleet.supervision import nodes, shipping
from qfleet.supervision.fleet import Pulse
from qfleet.supervision.nodes import Node, Request
from qfleet.supervision.roles import Assignment
from qfleet.supervision.shell import Shell, log_file
from qfleet_core import machine
from qfleet_core.chores import Chore
from qfleet_core.config import Config
from qfleet_core.records import Kind, LearnerState, Orders
from qfleet_replay.access import Access
from qfleet_replay.client import Connections

TICK_S = 0.05
REPORTS_PER_S = 400
"""What the supervisor asks of all roles together, at most."""
SURVEY_EVERY_S = 2.0
WORKER_START_S = 20.0
"""A starting worker holds its resources, so until this has passed, a full cluster may be full of the role itself."""
LAST_OUTPUT_BYTES, LAST_OUTPUT_LINES = 1 << 16, 25
NOISE = "Extension modules:", "Current thread's C stack", "  Binary file", "  <truncated rest"
"""What follows the Python stack in a crash report, and would push it out of view."""


@dataclass(eq=False)
class RayHandle:
    fleet: "RayFleet"
    actor: Any
    kind: Kind
    replacement: bool
    request: Request
    log: Path
    _told_of: Any = None

    def exchange(self, orders: Orders) -> Future[Pulse]:
        known, self._told_of = self._told_of, self.fleet.learner
        # A network hiccup is retried. The roster decides when silence has lasted too long.
        call = self.actor.exchange.options(max_task_retries=-1)
        return call.remote(orders, None if known is self._told_of else self._told_of).future()

    def learner_state(self) -> Future[LearnerState]:
        return self.actor.learner_state.options(max_task_retries=-1).remote().future()

    def is_misplaced(self) -> bool:
        return self.request != self.fleet.request(self.kind, self.replacement)

    def last_output(self) -> str:
        try:
            with self.log.open("rb") as file:
                file.seek(max(0, self.log.stat().st_size - LAST_OUTPUT_BYTES))
                lines = file.read().decode(errors="replace").splitlines()
        except OSError:
            return "(in Ray's worker logs on that node)"
        telling = [line[:300] for line in lines if line and not line.startswith(NOISE)]
        return "\n".join(telling[-LAST_OUTPUT_LINES:])

    def kill(self) -> None:
        self.fleet.handles.discard(self)
        ray.kill(self.actor)


class RayFleet:
    """On one machine, where any number of roles share the cores.

    Ray restarts nothing: a replacement needs a new seed, a checkpoint or a snapshot from the supervisor.
    """

    shares_cores, in_process = True, False

    def __init__(self, config: Config, logs: Path) -> None:
        # Ray would print each death and retry to standard output. The supervisor reports them itself.
        ray._private.worker._worker_logs_enabled = False
        self.cores = machine.cores()
        self.learner: Any = None
        self.handles: set[RayHandle] = set()
        self._logs, self._access = logs, Access.generate(tls=config.replay.tls)
        self._parcels: dict[Kind, shipping.Parcel] = {}
        self._shell = ray.remote(Shell)

    def request(self, kind: Kind, replacement: bool) -> Request:
        return Request()

    def launch(self, assignment: Assignment, *, replacement: bool) -> RayHandle:
        kind, log = assignment.kind, log_file(self._logs, assignment)
        request = self.request(kind, replacement)
        needs = dict(request.needs)
        actor = self._shell.options(
            num_cpus=needs.pop("CPU", 0),
            num_gpus=needs.pop("GPU", 0),
            resources=needs,
            label_selector={"ray.io/node-id": f"!in({','.join(request.avoid)})"} if request.avoid else None,
            scheduling_strategy="SPREAD",
            max_concurrency=4,
            enable_task_events=False,
        ).remote(assignment, self._access, self._parcels.get(kind, {}), log)
        if kind == "learner":
            self.learner = actor
        self.handles.add(handle := RayHandle(self, actor, kind, replacement, request, log))
        return handle

    def shortage(self, kind: Kind, waited_s: float) -> str | None:
        return None

    def connections(self) -> Connections:
        return Connections(self._access)

    def report_every_s(self, members: int) -> float:
        return max(0.25 if members <= 16 else 1.0, members / REPORTS_PER_S)

    def advance(self) -> None:
        time.sleep(TICK_S)

    def close(self) -> None:
        """Ray ends a driver's actors when it disconnects."""


class ClusterFleet(RayFleet):
    """Each role reserves what it needs, and gets a copy of the user's files."""

    shares_cores = False

    def __init__(self, config: Config, logs: Path) -> None:
        super().__init__(config, logs)
        self._device, self._parcels = config.learner.device, shipping.pack(config, ray.put)
        self._probes = ThreadPoolExecutor(32, "probe")
        self._survey()
        self.cores = int(nodes.offered(self._nodes)["CPU"])
        self._surveyor = Chore(self._survey, Condition())

    def _survey(self) -> float:
        def probe(node: dict[str, Any]) -> Node:
            reachable = nodes.answers(node["NodeManagerAddress"], node["NodeManagerPort"])
            return Node(node["NodeID"], node["Resources"], reachable)

        self._free: dict[str, float] = ray.available_resources()
        self._nodes = list(self._probes.map(probe, [node for node in ray.nodes() if node["Alive"]]))
        if self._device == "auto" and nodes.offered(self._nodes)["GPU"]:
            self._device = "cuda"  # for good: a learner that loses its GPU waits for one, and does not crawl on
        self._requests: dict[tuple[Kind, bool], Request] = {}
        return SURVEY_EVERY_S

    def request(self, kind: Kind, replacement: bool) -> Request:
        requests, gpu = self._requests, self._device.startswith("cuda")
        if (kind, replacement) not in requests:
            requests[kind, replacement] = nodes.request(kind, self._nodes, gpu=gpu, replacement=replacement)
        return requests[kind, replacement]

    def shortage(self, kind: Kind, waited_s: float) -> str | None:
        needed = sum((Counter(handle.request.needs) for handle in self.handles), Counter[str]())
        offered = nodes.offered(self._nodes)
        lacking = [
            f"the run needs {needed[name]:g} {name}, and the cluster has {offered[name]:g}, with {free:g} free"
            for name in sorted(
                {name for handle in self.handles if handle.kind == kind for name in handle.request.needs}
            )
            for free in [min(self._free.get(name, 0), offered[name])]
            if needed[name] > offered[name] or (free < 1 and waited_s > WORKER_START_S)
        ]
        return "; ".join(lacking) or None

    def advance(self) -> None:
        self._surveyor.check()
        super().advance()

    def close(self) -> None:
        self._surveyor.close()
        self._probes.shutdown(wait=False, cancel_futures=True)
