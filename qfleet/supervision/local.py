"""All roles in this process, called in turn. Nothing depends on a clock, so a seed fixes the result."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from qfleet.supervision import roles
from qfleet.supervision.fleet import Pulse
from qfleet.supervision.roles import Assignment, Wiring
from qfleet_core import references
from qfleet_core.records import Kind, LearnerState, Orders, Version, Weights
from qfleet_replay.client import Connections
from qfleet_replay.shard import Shard

IDLE_S = 0.002
ROUNDS = 8
EVALUATOR_STEPS = 256


def _completed[T](value: T) -> Future[T]:
    future: Future[T] = Future()
    future.set_result(value)
    return future


class DirectConnections(Connections):
    def __init__(self, shards: dict[str, Any]) -> None:
        self._shards, self.clients = shards, {}

    def follow(self, addresses: Sequence[str]) -> None:
        self.clients = {address: self._shards[address] for address in addresses}


class LocalHandle:
    def __init__(self, assignment: Assignment, wiring: Wiring, handles: list["LocalHandle"]) -> None:
        self.kind, self._handles = assignment.kind, handles
        self._error: str | None = None
        self.role: Any = None
        try:
            self.role = roles.build(assignment, wiring)
        except references.FAILURES as error:
            self._error = roles.describe(error)

    def step(self) -> bool:
        try:
            return not self._error and self.role.step()
        except references.FAILURES as error:
            self._error = roles.describe(error)
            return False

    def exchange(self, orders: Orders) -> Future[Pulse]:
        if self._error:
            return _completed(Pulse(error=self._error))
        self.role.follow(orders)
        return _completed(Pulse(self.role.report()))

    def learner_state(self) -> Future[LearnerState]:
        future: Future[LearnerState] = Future()
        try:
            future.set_result(self.role.state())
        except ArithmeticError as error:
            future.set_exception(error)
        return future

    def is_misplaced(self) -> bool:
        return False

    def last_output(self) -> str:
        return ""

    def kill(self) -> None:
        self._handles.remove(self)
        if self.role:
            self.role.close()


class LocalFleet:
    cores, shares_cores, in_process = 1, True, True

    def __init__(self) -> None:
        self._handles: list[LocalHandle] = []
        self._shards: dict[str, Shard] = {}
        self._work_done = 0

    def launch(self, assignment: Assignment, *, replacement: bool) -> LocalHandle:
        wiring = Wiring(self.connections(), self._weights, self._serve, lambda: self._work_done, threaded=False)
        self._handles.append(LocalHandle(assignment, wiring, self._handles))
        return self._handles[-1]

    def _serve(self, shard: Shard) -> str:
        address = f"local:{len(self._shards)}"
        self._shards[address] = shard
        return address

    def _weights(self, have: Version | None) -> Weights | None:
        return next((h.role.weights(have) for h in self._handles if h.kind == "learner" and h.role), None)

    def connections(self) -> Connections:
        return DirectConnections(self._shards)

    def report_every_s(self, members: int) -> float:
        return 0.0

    def shortage(self, kind: Kind, waited_s: float) -> str | None:
        return None

    def advance(self) -> None:
        """The evaluator's share is measured in steps taken, by anyone, instead of in seconds."""
        idle = True
        for _ in range(ROUNDS):
            for handle in self._handles:
                for _ in range(EVALUATOR_STEPS if handle.kind == "evaluator" else 1):
                    if not handle.step():
                        break
                    self._work_done += 1
                    idle = False
            self._work_done += 1
        if idle:
            time.sleep(IDLE_S)  # spinning would keep the GIL from the thread that saves or restores replay

    def close(self) -> None:
        for handle in list(self._handles):
            handle.kill()
