"""The Ray actor around a role: it steps the role in a thread and answers calls meanwhile."""

import contextlib
import faulthandler
import math
import os
import queue
import threading
import time
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import ray

from qfleet.supervision import roles, shipping
from qfleet.supervision.fleet import Pulse
from qfleet.supervision.janitor import Janitor
from qfleet.supervision.roles import Assignment, Wiring
from qfleet_core.records import WAIT_S, LearnerState, Orders, Version, Weights
from qfleet_replay.access import Access
from qfleet_replay.client import Connections
from qfleet_replay.server import Server
from qfleet_replay.shard import Shard

PULL_TIMEOUT_S = 5.0
SHORTEST_PULL_PERIOD_S = 0.03
PULLS_PER_S = 200
"""What all actors together may ask of the learner."""
PULL_BYTES_PER_S = 50e6
"""What one actor may take, so that loading a large network stays a small part of its time."""
SHORTEST_PATIENCE_S = 10.0
STEP_MEMORY = 0.99


class Shell:
    def __init__(self, assignment: Assignment, access: Access, code: shipping.Parcel, log: Path) -> None:
        self._access, self._kind = access, assignment.kind
        self._patience_s = max(SHORTEST_PATIENCE_S, assignment.config.supervisor.hang_timeout_s)
        self._ordered_at = -math.inf
        self._role: Any = None
        self._error: str | None = None
        self._learner: Any = None
        self._orders = Orders()
        self._next_pull = 0.0
        self._shared: tuple[Version, Any] | None = None
        self._requests: queue.SimpleQueue[Future[LearnerState]] = queue.SimpleQueue()
        self._called = threading.Event()
        self._step_began = time.monotonic()
        self._longest_step_s: float | None = None
        self._process = psutil.Process()
        _log_to(log)
        threading.Thread(target=self._run, args=(assignment, code), daemon=True, name="role").start()

    def _run(self, assignment: Assignment, code: shipping.Parcel) -> None:
        try:
            if code:
                self._janitor = Janitor()
                config = shipping.unpack(code, ray.get, self._janitor.folder, assignment.config)
                assignment = replace(assignment, config=config)
            # Under a ratio, actors wait on the learner anyway. With none, the learner would starve them of CPU.
            if assignment.kind == "actor" and assignment.config.replay.samples_per_insert:
                os.nice(10)
            wiring = Wiring(Connections(self._access), self._pull, self._serve, time.monotonic, threaded=True)
            role = roles.build(assignment, wiring)
            self._step_began, self._role = time.monotonic(), role
            while True:
                self._step()
        except BaseException as error:
            self._error = roles.describe(error)
        while True:
            self._answer(self._requests.get())

    def _step(self) -> None:
        self._step_began = time.monotonic()
        # A role that is cut off may have been replaced, and must not take from the shards when the link heals.
        worked = self._step_began - self._ordered_at < self._patience_s and self._role.step()
        took = time.monotonic() - self._step_began
        if worked and self._longest_step_s is None and self._kind == "learner":
            self._longest_step_s = 0.0  # a first update, which may compile kernels, says nothing of the next
        elif worked:
            self._longest_step_s = max(took, (self._longest_step_s or 0.0) * STEP_MEMORY)
        elif took < WAIT_S and self._called.wait(WAIT_S - took):
            self._called.clear()
        if not self._requests.empty():
            self._answer(self._requests.get())

    def _answer(self, request: Future[LearnerState]) -> None:
        try:
            request.set_result(self._role.state())
        except Exception as error:
            request.set_exception(error)

    def _serve(self, shard: Shard) -> str:
        self._server = Server(shard, self._access, ray.util.get_node_ip_address())
        return self._server.address

    def _pull(self, have: Version | None) -> Weights | None:
        if self._learner is None or time.monotonic() < self._next_pull:
            return None
        self._next_pull = time.monotonic() + max(SHORTEST_PULL_PERIOD_S, self._orders.actor_count / PULLS_PER_S)
        # A Ray object dies with its owner, so a pull fails whenever the learner is being replaced.
        with contextlib.suppress(ray.exceptions.RayError):
            for reference in ray.get(self._learner.weights.remote(have), timeout=PULL_TIMEOUT_S):
                weights: Weights = ray.get(reference, timeout=PULL_TIMEOUT_S)
                size = sum(array.nbytes for array in weights.arrays.values())
                self._next_pull = max(self._next_pull, time.monotonic() + size / PULL_BYTES_PER_S)
                return weights
        return None

    def exchange(self, orders: Orders, new_learner: Any) -> Pulse:
        self._orders, self._learner = orders, new_learner or self._learner
        report = None
        if role := self._role:
            try:
                role.follow(orders)
                report = role.report()
            except Exception as error:
                self._error = roles.describe(error)
            self._ordered_at = time.monotonic()
            self._called.set()
        stuck_s = time.monotonic() - self._step_began
        memory = self._process.memory_info().rss
        return Pulse(report, self._error, stuck_s, self._longest_step_s, time.process_time(), memory)

    def weights(self, have: Version | None) -> list[Any]:
        """A reference to newer weights, if there are any. A version is put in the object store once."""
        if not self._role or not (weights := self._role.weights(have)):
            return []
        shared = self._shared
        if not shared or shared[0] != weights.version:
            shared = self._shared = weights.version, ray.put(weights)
        return [shared[1]]

    def learner_state(self) -> LearnerState:
        self._requests.put(request := Future[LearnerState]())
        self._called.set()
        return request.result()


def log_file(logs: Path, assignment: Assignment) -> Path:
    return logs / f"{assignment.name.replace(' ', '-')}.log"


def _log_to(path: Path) -> None:
    """On a node that cannot see the run directory, output stays in Ray's own logs."""
    with contextlib.suppress(OSError), path.open("ab") as file:
        for descriptor in 1, 2:
            os.dup2(file.fileno(), descriptor)
    faulthandler.enable(2, all_threads=False)
