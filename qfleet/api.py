"""Starting and resuming runs from Python. Each run's supervisor is a process of its own."""

import dataclasses
import json
import os
import pathlib
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from qfleet import preflight, preparing, registered, report, settings
from qfleet.capturing import Capture
from qfleet.control import POLL_S, Run
from qfleet.seeds import run_of
from qfleet.storage.rundir import RunDir
from qfleet.supervision import session
from qfleet.supervision.session import Launch
from qfleet_core import references
from qfleet_core.errors import RunFailed, UsageError
from qfleet_core.paths import user_path

Path = str | os.PathLike[str]
Code = str | Callable[..., Any] | None
INSIDE_A_RUN = "QFLEET_INSIDE_A_RUN"
CAPTURED = "captured.py"


def _refuse_nesting() -> None:
    """Every process of a run imports the user's file. If that started a run, each would start more."""
    if references.IMPORTING.get() or INSIDE_A_RUN in os.environ:
        raise UsageError('importing your code starts another run; put that call under `if __name__ == "__main__":`')


@contextmanager
def _request(
    config: settings.Source | None, overrides: Mapping[str, Any] | None, env: Code, network: Code
) -> Iterator[tuple[settings.Tree, pathlib.Path]]:
    """The caller's settings in a form that another process can follow, and the file of any source copied for that."""
    _refuse_nesting()
    references.forget()
    with tempfile.TemporaryDirectory(prefix="qfleet-") as scratch:
        file = pathlib.Path(scratch, "code", CAPTURED).resolve()
        reference = Capture(file).reference
        named = {key: reference(code) for key, code in (("env.id", env), ("network.name", network)) if code is not None}
        given = settings.given({} if config is None else config, settings.flatten(overrides or {}) | named, reference)
        yield registered.spelt_out(given, reference), file


def _keep(captured: pathlib.Path, run: RunDir) -> None:
    """Move copied source into the run, where resume and eval will find it."""
    if captured.exists():
        (kept := run.path / "code" / CAPTURED).parent.mkdir(exist_ok=True)
        shutil.copy(captured, kept)
        config = settings.load(run.config_file).with_references(lambda name: name.replace(str(captured), str(kept)))
        settings.save(config, run.config_file)


def check(
    config: settings.Source | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    env: Code = None,
    network: Code = None,
    local: bool = False,
    cluster: bool = False,
) -> str:
    """Make the checks that `start` makes, and describe the run that it would start. Raises UsageError."""
    if local and cluster:
        raise UsageError("a run is either local or on a cluster; give one of them")
    with _request(config, overrides, env, network) as (given, _):
        findings = preflight.check(preflight.load_config(given, None), local=local, cluster=cluster)
    return report.to_text(findings, local=local, cluster=cluster)


def start(
    config: settings.Source | None = None,
    *,
    run_dir: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    env: Code = None,
    network: Code = None,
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
    with _request(config, overrides, env, network) as (given, captured):
        run = preparing.new_run(given, None, run_dir, launch)
        _keep(captured, run)
    return spawn(run, launch, detach=detach)


def train(
    config: settings.Source | None = None,
    *,
    run_dir: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    env: Code = None,
    network: Code = None,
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


def train_seeds(
    config: settings.Source | None,
    seeds: Iterable[int],
    *,
    run_dir: Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    detach: bool = False,
    stop: threading.Event | None = None,
    **options: Any,
) -> list[Run]:
    """One run per seed, in `run_dir/seed-N`, one after another. `options` are those of `start`.

    A run that is stopped or fails ends the set, and setting `stop` stops the one that is live.
    Detached runs all start at once.
    """
    if not isinstance(seeds, Iterable):
        raise UsageError(f"seeds is {seeds!r}; expected several, such as range(5)")
    seeds, stop = list(seeds), stop or threading.Event()
    if "seed" in (overrides or {}) or len(set(seeds)) < len(seeds):
        raise UsageError("a seed is given twice; give each once, and not also as seed=")
    with _request(config, overrides, options.get("env"), options.get("network")) as (given, _):
        named = run_dir or preparing.unused_name(preflight.load_config(given, None))
    paths = [run_of(user_path(named), seed) for seed in seeds]
    if taken := [path for path in (paths[0].parent, *paths) if RunDir(path).holds_run()] if paths else []:
        raise UsageError(
            f"{taken[0]} already holds a run; `qfleet resume` it, or pick other seeds or another --run-dir"
        )
    runs = []
    for seed, path in zip(seeds, paths, strict=True):
        run = start(config, run_dir=path, overrides={**(overrides or {}), "seed": seed}, detach=detach, **options)
        runs.append(run)
        if not detach:
            with run:
                while run.status().live and not stop.is_set():
                    time.sleep(POLL_S)
            if run.wait().state != "finished" or stop.is_set():
                break
    return runs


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
    _refuse_nesting()
    references.forget()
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
            env=os.environ | {INSIDE_A_RUN: "1"},
            start_new_session=True,
        )
    handle = Run(run.path, process)
    while (ended := process.poll()) is None or handle.status().supervisor["pid"] == process.pid:
        if handle.status().supervisor["pid"] == process.pid:
            return handle
        time.sleep(POLL_S)
    raise RunFailed(f"the supervisor ended with status {ended} before it started the run; see {log}")
