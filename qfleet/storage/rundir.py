"""A run's directory, which is also how it is controlled. Kept light: `status` imports nothing else."""

import json
import os
import socket
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from qfleet_core.errors import UsageError

FORMAT = 1
LIVE_STATES = ("starting", "running")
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


def check_format(found: object, known: int, path: Path) -> None:
    if found != known:
        raise UsageError(f"{path} has format {found}, and this qfleet reads format {known}; upgrade qfleet")


@dataclass(frozen=True)
class RunDir:
    path: Path

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        run = cls(Path(path).expanduser().resolve())
        if not run.holds_run():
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

    def write_status(self, status: dict[str, Any]) -> None:
        supervisor = {"pid": os.getpid(), "host": socket.gethostname()}
        stamped = status | {"supervisor": supervisor, "heartbeat": time.time(), "format": FORMAT}
        write_atomically(self.status_file, json.dumps(stamped, allow_nan=False).encode(), durable=False)

    def read_status(self) -> dict[str, Any]:
        """The supervisor's last word, or `lost` if it claims to be live and is gone."""
        status = self._written_status()
        if status["state"] in LIVE_STATES and not _is_alive(status):
            status = self._written_status()  # it may have ended properly since the first reading
            if status["state"] in LIVE_STATES and not _is_alive(status):
                gone = {
                    "actors": [],
                    "shards": [],
                    "learner": None,
                    "dashboard_url": None,
                    "metrics_url": None,
                }
                advice = f"The supervisor is gone. Go on with: qfleet resume {self.path}"
                status |= gone | {"state": "lost", "bottleneck": None, "advice": advice}
                status |= {"env_steps_per_s": 0.0, "samples_per_s": 0.0}
        return status

    def _written_status(self) -> dict[str, Any]:
        try:
            status = json.loads(self.status_file.read_bytes())
        except ValueError as error:
            raise UsageError(f"{self.status_file} is damaged: {error}") from None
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
