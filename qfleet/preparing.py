"""Checks what a user asked for, and only then touches the run directory."""

import itertools
import os
import re
import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qfleet import preflight, settings
from qfleet.monitoring.monitor import announce
from qfleet.storage import checkpoints, snapshots
from qfleet.storage.checkpoints import Checkpoint, Progress
from qfleet.storage.rundir import RunDir
from qfleet.supervision import nodes, shipping
from qfleet.supervision.session import Launch, first_census, locked
from qfleet.supervision.supervisor import spent
from qfleet_core.config import Config
from qfleet_core.errors import UsageError
from qfleet_core.items import replay_spec
from qfleet_core.paths import user_path


def new_run(
    source: settings.Source,
    overrides: Mapping[str, Any] | None,
    run_dir: str | os.PathLike[str] | None,
    launch: Launch,
) -> RunDir:
    config = preflight.load_config(source, overrides)
    run = RunDir(user_path(run_dir or unused_name(config)).resolve())
    _refuse_if_taken(run)
    if "runtime_resources" in run.path.parts and "working_dir_files" in run.path.parts:
        raise UsageError(f"Ray deletes a job's working directory, and {run.path} with it; give an absolute --run-dir")
    findings = _checked(config, launch)
    with run.writing():
        for directory in run.checkpoints, run.logs:
            directory.mkdir(parents=True, exist_ok=True)
        with locked(run):
            _refuse_if_taken(run)
            start = Checkpoint(findings.config, findings.spec, Progress())
            settings.save(findings.config, run.config_file)
            checkpoints.save(run, "latest", start)
            announce(run, first_census(findings.config, start))
    return run


def _refuse_if_taken(run: RunDir) -> None:
    if run.holds_run():
        raise UsageError(
            f"{run.path} already holds a run; go on with `qfleet resume {run.path}`, or pick another --run-dir"
        )
    for own in run.config_file, run.metrics_file, run.stop_file, checkpoints.path_of(run, "latest"):
        if own.exists():
            raise UsageError(f"{run.path} holds a {own.name} that the run would overwrite; pick another --run-dir")


def unused_name(config: Config) -> Path:
    name = re.sub(r"[^\w.-]+", "-", config.env.id.rpartition(":")[2].rpartition("/")[2])
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path(f"{stem}-{number}" if number > 1 else stem) for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def _checked(config: Config, launch: Launch) -> preflight.Findings:
    if launch.local and launch.address:
        raise UsageError("--local runs in one process and --address runs on a cluster; give one of them")
    if launch.address:
        _check_address(launch.address)
        shipping.code_files(config)
    return preflight.check(config, local=launch.local, cluster=bool(launch.address))


def _check_address(address: str) -> None:
    host, _, port = address.rpartition(":")
    if address == "auto":
        return
    if "://" in address or not (host and port.isdecimal() and int(port) < 65_536):
        raise UsageError(
            f"--address is {address!r}; on one of the cluster's nodes, give its head as HOST:PORT, or auto. "
            "From elsewhere, use `ray job submit`"
        )
    if not nodes.answers(host.strip("[]"), int(port)):
        raise UsageError(f"no Ray cluster answers at {address}")


def resumed_run(path: str | os.PathLike[str], overrides: Mapping[str, Any] | None, launch: Launch) -> RunDir:
    run = RunDir.open(path)
    with run.writing(), locked(run):
        start = checkpoints.load_start(run)
        findings = _checked(settings.revise(settings.load(run.config_file), overrides or {}), launch)
        config = findings.config
        _check_fit(start, findings)
        progress, steps = start.progress, start.learner_steps
        env_steps = int(progress.totals.get("actor.env_steps", 0))
        if limit := spent(config, env_steps=env_steps, learner_steps=steps, seconds=progress.seconds):
            command = shlex.join(["qfleet", "resume", str(path), f"{limit.split()[0]}=..."])
            raise UsageError(f"the run has reached {limit}; to go on, raise it: {command}")
        if snapshot := snapshots.newest(run):
            _check_rewards(start.config, config, snapshot)
            if config.checkpoint.replay:
                snapshots.files_of(snapshot)
        run.logs.mkdir(exist_ok=True)  # a copy may have left an empty folder out
        settings.save(config, run.config_file)
        announce(run, first_census(config, start))
    return run


def _check_rewards(before: Config, after: Config, snapshot: Path) -> None:
    for key in "gamma", "clip_rewards", "terminal_on_life_loss":
        if (old := getattr(before.agent, key)) != getattr(after.agent, key):
            raise UsageError(
                f"agent.{key} cannot change on resume: replay holds returns made with {old}. "
                f"To go on with an empty replay, remove {snapshot}"
            )


def _check_fit(start: Checkpoint, findings: preflight.Findings) -> None:
    """A user's file may have moved, but the saved weights and replay must still fit."""
    if not start.spec.fits(findings.spec):
        raise UsageError(f"{findings.config.env.id} has other spaces than the env that the run was trained on")
    before, after = start.config.shape_keys(), findings.config.shape_keys()
    for key in before | after:
        if start.learner and before.get(key) != after.get(key):
            raise UsageError(f"{key} cannot change on resume: the saved state was made with {before.get(key)!r}")
    if replay_spec(start.config, start.spec) != replay_spec(findings.config, findings.spec):
        old, new = (settings.flatten(settings.written(config)) for config in (start.config, findings.config))
        changed = ", ".join(key for key in old | new if old.get(key) != new.get(key))
        raise UsageError(f"what replay stores cannot change on resume, and one of these changes it: {changed}")
