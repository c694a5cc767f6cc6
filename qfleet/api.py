"""Starting and resuming runs from Python. Each run's supervisor is a process of its own."""

import dataclasses
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

from qfleet import preparing, settings
from qfleet.control import POLL_S, Run
from qfleet.storage.rundir import RunDir
from qfleet.supervision import session
from qfleet.supervision.session import Launch
from qfleet_core import references
from qfleet_core.errors import RunFailed

Path = str | os.PathLike[str]


def start(
    config: settings.Source = "classic",
    *,
    run_dir: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    env: str | Callable[..., Any] | None = None,
    network: str | Callable[..., Any] | None = None,
    address: str | None = None,
    local: bool = False,
    detach: bool = False,
    progress: bool = False,
) -> Run:
    """Start a run from a preset's name, a YAML file or a mapping, and return once its status can be read.

    The run stops, with a checkpoint, when this process ends, unless it is detached. Raises UsageError for a mistake
    in what was given, before anything has started.
    """
    launch = Launch(time.time(), address, local, progress)
    named = {key: references.name(value) for key, value in (("env.id", env), ("network.name", network)) if value}
    return spawn(preparing.new_run(config, {**(overrides or {}), **named}, run_dir, launch), launch, detach=detach)


def train(
    config: settings.Source = "classic",
    *,
    run_dir: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    env: str | Callable[..., Any] | None = None,
    network: str | Callable[..., Any] | None = None,
    address: str | None = None,
    local: bool = False,
    progress: bool = True,
) -> Run:
    """Like `start`, but returns once the run has ended. Raises RunFailed if it failed."""
    with start(
        config,
        run_dir=run_dir,
        overrides=overrides,
        env=env,
        network=network,
        address=address,
        local=local,
        progress=progress,
    ) as run:
        run.wait()
    return run


def resume(
    run_dir: Path,
    *,
    overrides: Mapping[str, Any] | None = None,
    address: str | None = None,
    local: bool = False,
    detach: bool = False,
    progress: bool = False,
) -> Run:
    """Go on from a run's latest checkpoint. Like `start`, it does not wait for the end."""
    launch = Launch(time.time(), address, local, progress)
    return spawn(preparing.resumed_run(run_dir, overrides, launch), launch, detach=detach)


def spawn(run: RunDir, launch: Launch, *, detach: bool) -> Run:
    """Start the supervisor of a prepared run, and wait until it has taken the run over."""
    command = [
        sys.executable,
        "-P",
        "-m",
        session.__name__,
        str(run.path),
        json.dumps(dataclasses.asdict(launch)),
    ]
    log = run.logs / "supervisor.log"
    with log.open("ab") as output:
        process = subprocess.Popen(
            command if detach else [*command, "--with-parent"],
            stdin=subprocess.DEVNULL if detach else subprocess.PIPE,
            stdout=output,
            stderr=None if launch.show and not detach else output,
            start_new_session=True,
        )
    handle = Run(run.path, process)
    while (ended := process.poll()) is None or handle.status().supervisor["pid"] == process.pid:
        if handle.status().supervisor["pid"] == process.pid:
            return handle
        time.sleep(POLL_S)
    raise RunFailed(f"the supervisor ended with status {ended} before it started the run; see {log}")
