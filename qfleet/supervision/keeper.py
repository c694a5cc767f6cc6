"""Moves checkpoints and replay snapshots between the roles and the disk, off the supervisor's loop."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from qfleet.storage import checkpoints, snapshots
from qfleet.storage.checkpoints import Checkpoint, Progress, Which
from qfleet.storage.rundir import RunDir
from qfleet.supervision.fleet import Fleet
from qfleet.supervision.roster import Member
from qfleet_core import sizing
from qfleet_core.config import Config
from qfleet_core.errors import RunFailed
from qfleet_core.records import LearnerState, Weights
from qfleet_replay.calls import Replay, Unreachable
from qfleet_replay.client import Connections


class Fetch(NamedTuple):
    state: Future[LearnerState]
    progress: Progress
    policy: Weights | None


class Keeper:
    """Checkpoints have a thread of their own, so that gigabytes of replay never delay one."""

    def __init__(
        self, run: RunDir, config: Config, start: Checkpoint, fleet: Fleet, event: Callable[[str, str], None]
    ) -> None:
        self._run, self._config, self._fleet, self._event = run, config, fleet, event
        self.latest = replace(start, config=config, policy=None)
        self.checkpoint_error: OSError | None = None
        self._checkpoint_thread = ThreadPoolExecutor(1, "checkpoint")
        self._replay_thread = ThreadPoolExecutor(1, "snapshot")
        self._fetching: Fetch | None = None
        self._writes: list[tuple[str, Future[None]]] = []
        self._restores: dict[Member, Future[None] | None] = {}
        self._transfer: Connections | None = None
        self._saved_learner: Member | None = None
        self._checkpointed_at = self._snapshotted_at = time.monotonic()

    @property
    def busy(self) -> bool:
        return bool(self._fetching or self._writes)

    def tick(self) -> None:
        if self._fetching and self._fetching.state.done():
            self.stop_waiting()
        for what, write in [entry for entry in self._writes if entry[1].done()]:
            self._writes.remove((what, write))
            self._report(what, write)

    def stop_waiting(self) -> None:
        """Write the checkpoint that is under way. Where the learner died or diverged, its last good state stands."""
        if self._fetching:
            (state, progress, policy), self._fetching = self._fetching, None
            arrived = state.done() and not state.exception()
            self._write_latest(state.result() if arrived else self.latest.learner, progress, policy)

    def _report(self, what: str, write: Future[None]) -> None:
        failure = None
        try:
            write.result()
        except OSError as error:  # a lost shard is one too
            failure = error
            self._event("warning", f"The {what} could not be saved, and the one before it stands: {error}")
        if what == "latest checkpoint":
            self.checkpoint_error = failure
            if not failure:
                self._event("checkpoint", "Saved a checkpoint")

    def checkpoint_is_due(self, learner: Member) -> bool:
        """A new learner is saved as soon as it has done anything, so that a crash never loses all its work."""
        waited_s = time.monotonic() - self._checkpointed_at
        first = learner is not self._saved_learner and learner.counter("samples") > 0
        is_free = not self._fetching and all(what != "latest checkpoint" for what, _ in self._writes)
        return is_free and (first or waited_s >= self._config.checkpoint.every_s)

    def checkpoint(self, learner: Member | None, progress: Progress, policy: Weights | None = None) -> None:
        self._checkpointed_at, progress = time.monotonic(), copy.deepcopy(progress)
        if learner and learner.ready:
            self._saved_learner = learner if learner.counter("samples") else None
            self._fetching = Fetch(learner.handle.learner_state(), progress, policy)
        else:
            self._fetching = None
            self._write_latest(self.latest.learner, progress, policy)

    def _write_latest(self, state: LearnerState | None, progress: Progress, policy: Weights | None) -> None:
        state = state if state and state.learner_steps else None
        self.latest = replace(self.latest, learner=state, progress=progress, policy=policy)
        self._write("latest", self.latest)

    def save_best(self, weights: Weights, progress: Progress) -> None:
        self._write("best", replace(self.latest, learner=None, progress=copy.deepcopy(progress), policy=weights))

    def _write(self, which: Which, checkpoint: Checkpoint) -> None:
        write = self._checkpoint_thread.submit(checkpoints.save, self._run, which, checkpoint)
        self._writes.append((f"{which} checkpoint", write))

    def snapshot_is_due(self) -> bool:
        return not self.busy and time.monotonic() - self._snapshotted_at >= self._config.checkpoint.replay_every_s

    def snapshot(self, addresses: tuple[str, ...]) -> None:
        """Only when every shard serves: a snapshot of some would replace a snapshot of all."""
        if self._config.checkpoint.replay and addresses and len(addresses) == self._config.replay.shards:
            self._snapshotted_at = time.monotonic()
            self._writes.append(("replay snapshot", self._replay_thread.submit(self._save_snapshot, addresses)))

    def _save_snapshot(self, addresses: tuple[str, ...]) -> None:
        with self._connected(addresses) as shards:
            snapshots.save(self._run, shards)

    def serving(self, shards: list[Member]) -> tuple[str, ...]:
        """The addresses of the shards that hold their share of the snapshot, if there is one. Restores the rest."""
        self._restores = {shard: self._restores.get(shard) for shard in shards if shard.report.address}
        if (transfer := self._transfer) and transfer.clients.keys() - {shard.report.address for shard in shards}:
            transfer.follow(())  # waiting out a lost shard would hold up its successor's restore
        for shard, restore in self._restores.items():
            # If the shard is dead the roster replaces it. If not, it ignores the blocks that it already has.
            if restore is None or (restore.done() and isinstance(restore.exception(), Unreachable)):
                self._restores[shard] = restore = self._replay_thread.submit(self._restore, shard)
                if self._fleet.in_process:
                    restore.exception()
        return tuple(str(shard.report.address) for shard, r in self._restores.items() if r and self._succeeded(r))

    @staticmethod
    def _succeeded(restore: Future[None]) -> bool:
        if not restore.done() or isinstance(error := restore.exception(), Unreachable):
            return False
        if error:
            raise RunFailed(f"replay could not be restored: {error}") from error
        return True

    def _restore(self, shard: Member) -> None:
        snapshot = snapshots.newest(self._run) if self._config.checkpoint.replay else None
        count, capacity = int(self._config.replay.shards), sizing.shard_capacity(self._config)
        with self._connected([str(shard.report.address)]) as (client,):
            if snapshot and (
                dropped := snapshots.restore(snapshot, client, index=shard.index, count=count, capacity=capacity)
            ):
                self._event("warning", f"{dropped} saved steps were left out: their blocks exceed a shard's capacity")

    @contextmanager
    def _connected(self, addresses: Sequence[str]) -> Iterator[Sequence[Replay]]:
        connections = self._fleet.connections()
        connections.follow(addresses)
        clients, self._transfer = list(connections.clients.values()), connections
        try:
            yield clients
        finally:
            connections.follow(())

    def close(self) -> None:
        self._checkpoint_thread.shutdown()
        self._replay_thread.shutdown(wait=False, cancel_futures=True)
