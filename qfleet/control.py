"""A handle on a run, live or ended, from any process that can reach its directory."""

import io
import os
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal, Self

from qfleet.storage.rundir import LIVE_STATES, RunDir, is_running, write_atomically
from qfleet_core.errors import RunFailed, UsageError

POLL_S = 0.05


@dataclass(frozen=True)
class Status:
    """The main fields of status.json. `details` has all of them."""

    state: Literal["starting", "running", "finished", "stopped", "failed", "lost"]
    reason: str | None
    seconds: float
    env_steps: int
    learner_steps: int
    samples: int
    env_steps_per_s: float
    samples_per_s: float
    replay_size: int
    replay_bytes: int
    eval_return: float | None
    bottleneck: Literal["actors", "replay", "learner"] | None
    advice: str | None
    actors: list[dict[str, Any]]
    shards: list[dict[str, Any]]
    learner: dict[str, Any] | None
    supervisor: dict[str, Any]
    dashboard_url: str | None
    metrics_url: str | None
    details: dict[str, Any]

    @property
    def live(self) -> bool:
        return self.state in LIVE_STATES


class Run:
    """As a context manager, it stops the run on the way out."""

    def __init__(self, path: str | os.PathLike[str], process: subprocess.Popen[bytes] | None = None) -> None:
        self._dir, self._process = RunDir.open(path), process

    @property
    def path(self) -> Path:
        return self._dir.path

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def status(self) -> Status:
        details = self._dir.read_status()
        values: dict[str, Any] = details | {"details": details}
        return Status(**{field.name: values[field.name] for field in fields(Status)})

    def scale(self, actors: int) -> None:
        """Set actors.count in the run's config.yaml, which is all that editing it by hand does."""
        from qfleet import settings
        from qfleet.storage import checkpoints
        from qfleet.supervision.edits import check_scaling

        if not (status := self.status()).live:
            raise UsageError(f"the run is {status.state}; go on with: qfleet resume {self.path} actors.count={actors}")
        check_scaling(checkpoints.load_header(self._dir).config.actors.count, actors)
        settings.load(self._dir.config_file, {"actors.count": actors})
        yaml = settings.round_trip_yaml()
        document = yaml.load(self._dir.config_file)
        document.setdefault("actors", {})["count"] = actors
        yaml.dump(document, content := io.BytesIO())
        with self._dir.writing():
            write_atomically(self._dir.config_file, content.getvalue())

    def stop(self, timeout_s: float | None = None) -> Status:
        """Checkpoint and end the run, and return once it has ended."""
        return self._await(timeout_s, self._dir.ask_to_stop)

    def wait(self, timeout_s: float | None = None) -> Status:
        """Return once the run has ended. Raises RunFailed if it failed or was lost, and TimeoutError."""
        status = self._await(timeout_s, lambda: None)
        if status.state in ("failed", "lost"):
            raise RunFailed(status.reason or status.advice)
        return status

    def _await(self, timeout_s: float | None, while_live: Callable[[], None]) -> Status:
        started = time.monotonic()
        was_live = False
        while (status := self.status()).live:
            if timeout_s is not None and time.monotonic() - started > timeout_s:
                raise TimeoutError(f"the run is still {status.state} after {timeout_s:g} s")
            was_live = True
            while_live()
            time.sleep(POLL_S)
        if status.state != "lost":
            self._await_exit(status, was_live)
        return status

    def _await_exit(self, status: Status, was_live: bool) -> None:
        """The supervisor writes its last status a moment before its process ends."""
        if self._process:
            self._process.communicate()
        deadline = time.monotonic() + 5
        while was_live and status.supervisor["host"] == socket.gethostname() and time.monotonic() < deadline:
            if not is_running(status.supervisor["pid"]):
                return
            time.sleep(POLL_S)
