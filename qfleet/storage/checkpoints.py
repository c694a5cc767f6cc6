"""Checkpoints: one safetensors file each, so that weights and counters commit together and nothing is unpickled."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict

from qfleet.storage.rundir import RunDir, check_format, write_atomically
from qfleet_core.config import Config
from qfleet_core.errors import UsageError
from qfleet_core.records import LearnerState, Version, Weights
from qfleet_core.specs import Arrays, EnvSpec

FORMAT = 1
Which = Literal["latest", "best"]


@dataclass
class Progress:
    """What the supervisor counts. It goes on across restarts and resumes."""

    seconds: float = 0.0
    totals: dict[str, float] = field(default_factory=dict)
    launches: int = 0
    eval_return: float | None = None
    best_return: float | None = None


class Header(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    format: int = FORMAT
    config: Config
    spec: EnvSpec
    progress: Progress
    learner_steps: int = 0
    policy_steps: int | None = None
    crc32: int | None = None


@dataclass(frozen=True)
class Checkpoint:
    """`policy` is set where the run's policy is not the learner's latest: the best, or the one that hit the mark."""

    config: Config
    spec: EnvSpec
    progress: Progress
    learner: LearnerState | None = None
    policy: Weights | None = None

    @property
    def learner_steps(self) -> int:
        return self.learner.learner_steps if self.learner else 0

    def weights(self) -> Weights | None:
        if self.policy or not self.learner:
            return self.policy
        return Weights(Version(0, self.learner.learner_steps), _part(self.learner.arrays, "online/"))


def path_of(run: RunDir, which: Which) -> Path:
    return run.checkpoints / f"{which}.safetensors"


def save(run: RunDir, which: Which, checkpoint: Checkpoint) -> None:
    learner, policy = checkpoint.learner, checkpoint.policy
    arrays = {f"learner/{name}": array for name, array in (learner.arrays if learner else {}).items()}
    arrays |= {f"policy/{name}": array for name, array in (policy.arrays if policy else {}).items()}
    arrays = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    header = Header(
        config=checkpoint.config,
        spec=checkpoint.spec,
        progress=checkpoint.progress,
        learner_steps=checkpoint.learner_steps,
        policy_steps=policy.version.learner_steps if policy else None,
        crc32=_checksum(arrays),
    )
    write_atomically(path_of(run, which), safetensors.numpy.save(arrays, {"qfleet": header.model_dump_json()}))


def _checksum(arrays: Arrays) -> int:
    crc = 0
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].data, crc)
    return crc


@contextmanager
def _opened(run: RunDir, which: Which) -> Iterator[tuple[Header, Any]]:
    path = path_of(run, which)
    if not path.is_file():
        why = "no evaluation has finished" if which == "best" else "it has been removed"
        raise UsageError(f"{run.path} has no {which} checkpoint: {why}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            fields = json.loads((file.metadata() or {})["qfleet"])
            check_format(fields["format"], FORMAT, path)
            yield Header.model_validate(fields), file
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error}") from None
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is cut short, or is not a qfleet checkpoint ({error})") from None


def load_header(run: RunDir, which: Which = "latest") -> Header:
    with _opened(run, which) as (header, _):
        return header


def load(run: RunDir, which: Which = "latest") -> Checkpoint:
    with _opened(run, which) as (header, file):
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if header.crc32 is not None and header.crc32 != _checksum(arrays):
        raise UsageError(f"{path_of(run, which)} is damaged: its weights do not match their checksum")
    learner = LearnerState(header.learner_steps, _part(arrays, "learner/")) if header.learner_steps else None
    policy = Weights(Version(0, header.policy_steps), _part(arrays, "policy/")) if header.policy_steps else None
    return Checkpoint(header.config, header.spec, header.progress, learner, policy)


def load_start(run: RunDir) -> Checkpoint:
    """The latest checkpoint, knowing of a best policy that was saved after it, so that no worse one replaces that."""
    start = load(run)
    with suppress(UsageError):
        start.progress.best_return = load_header(run, "best").progress.best_return
    return start


def _part(arrays: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
