"""A run's directory, which is also how it is controlled. Kept light: `status` imports nothing else."""

import contextlib
import json
import os
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from qfleet_core.errors import UsageError
from qfleet_core.paths import user_path

FORMAT = 1
LIVE_STATES = ("starting", "running")
STATUS_SLACK = 4096
STALE_AFTER_S = {"starting": 300, "running": 30}


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """A reader, or a crash at any moment, sees the old content or the new."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        folder = os.open(path.parent, os.O_RDONLY)
        with contextlib.suppress(OSError):  # some file systems cannot sync a folder
            os.fsync(folder)
        os.close(folder)


def check_format(found: object, known: int, path: Path) -> None:
    if found != known:
        raise UsageError(f"{path} has format {found}, and this qfleet reads format {known}; upgrade qfleet")


@dataclass(frozen=True)
class RunDir:
    path: Path

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        run = cls(user_path(path).resolve())
        if not run.holds_run():
            if inner := min(run.path.glob("*/status.json"), default=None):
                raise UsageError(f"{path} is a folder of runs; name one, such as {Path(path, inner.parent.name)}")
            raise UsageError(f"{path} is not a run directory: it has no status.json")
        return run

    def holds_run(self) -> bool:
        return self.status_file.is_file()

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def status_file(self) -> Path:
        return self.path / "status.json"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def stop_file(self) -> Path:
        return self.path / "stop"

    @property
    def lock_file(self) -> Path:
        return self.path / ".lock"

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UsageError(f"the run directory {self.path} cannot be written: {error.strerror}") from None

    def ask_to_stop(self) -> None:
        with self.writing():
            self.stop_file.touch()

    def write_status(self, status: dict[str, Any]) -> None:
        supervisor = {"pid": os.getpid(), "host": socket.gethostname()}
        stamped = status | {"supervisor": supervisor, "heartbeat": time.time(), "format": FORMAT}
        content = json.dumps(stamped, allow_nan=False).encode()
        try:
            write_atomically(self.status_file, content.ljust(len(content) + STATUS_SLACK), durable=False)
        except OSError:
            # On a full disk a live run must not read as lost, so the blocks that the file has are used again.
            with self.status_file.open("r+b", buffering=0) as file:
                if len(content) > (size := os.fstat(file.fileno()).st_size):
                    raise
                file.write(content.ljust(size))

    def read_status(self) -> dict[str, Any]:
        """The supervisor's last word, or `lost` if it claims to be live and is gone."""
        status = self._written_status()
        if status["state"] in LIVE_STATES and not _is_alive(status):
            status = self._written_status()  # it may have ended properly since the first reading
            if status["state"] in LIVE_STATES and not _is_alive(status):
                gone: dict[str, Any] = {"actors": [], "shards": [], "nodes": [], "problems": []}
                gone |= dict.fromkeys(["learner", "evaluator", "dashboard_url", "metrics_url", "seconds_left"])
                advice = f"The supervisor is gone. Go on with: qfleet resume {self.path}"
                status |= gone | {"state": "lost", "bottleneck": None, "advice": advice}
                status |= {"env_steps_per_s": 0.0, "samples_per_s": 0.0}
        return status

    def _written_status(self) -> dict[str, Any]:
        for _ in range(2):  # on a full disk it is written in place, and a reading can be torn
            with contextlib.suppress(ValueError):
                if isinstance(status := json.loads(self.status_file.read_bytes()), dict):
                    break
        else:
            raise UsageError(f"{self.status_file} is damaged; `qfleet resume {self.path}` writes it anew")
        check_format(status.get("format"), FORMAT, self.status_file)
        return status


def _is_alive(status: dict[str, Any]) -> bool:
    if time.time() - status["heartbeat"] > STALE_AFTER_S[status["state"]]:
        return False
    return status["supervisor"]["host"] != socket.gethostname() or is_running(status["supervisor"]["pid"])


def is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
