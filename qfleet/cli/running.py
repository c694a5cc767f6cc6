"""Commands that start, steer and end runs."""

import os
import shlex
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import psutil
import typer
from typer import Argument, Option

from qfleet.cli.arguments import Address, Local, Overrides, RunPath, Source
from qfleet.control import Run
from qfleet.storage.rundir import RunDir
from qfleet_core import machine

if TYPE_CHECKING:
    from qfleet.supervision.session import Launch

app = typer.Typer()
Detach = Annotated[bool, Option("--detach", help="Run in the background, and return once status can answer.")]


def _launch(address: str | None, local: bool, detach: bool) -> "Launch":
    from qfleet.supervision.session import Launch

    # `ray job submit` runs its command with the cluster's address in RAY_ADDRESS.
    if not local and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        address = address or "auto"
    return Launch(psutil.Process().create_time(), address, local, show=not detach)


def _shown(path: Path) -> str:
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


def _run(run: RunDir, launch: "Launch", detach: bool) -> None:
    from qfleet import api
    from qfleet.supervision.session import supervise

    path = _shown(run.path)
    print(f"Run directory: {path}", file=sys.stderr)
    if detach:
        api.spawn(run, launch, detach=True)
        print(f"Running in the background. Follow it with: qfleet status {path} --watch", file=sys.stderr)
        return
    if "ray" in sys.modules and not launch.local:  # imported by the user's code, and so before its settings were made
        with api.spawn(run, launch, detach=False) as spawned:
            reason = spawned.wait().reason
    else:
        reason = supervise(run, launch)
    print(f"{reason}. Score it with: qfleet eval {path}", file=sys.stderr)


@app.command()
def train(
    source: Source,
    overrides: Overrides = None,
    run_dir: Annotated[
        str | None, Option(metavar="DIR", help="Where the run is kept. [default: runs/ENV-TIME]")
    ] = None,
    address: Address = None,
    local: Local = False,
    detach: Detach = False,
    seeds: Annotated[str | None, Option(metavar="0-4", help="One run per seed, in DIR/seed-N, in turn.")] = None,
) -> None:
    """Train an agent."""
    from qfleet import settings
    from qfleet.seeds import parse

    changes, chosen = settings.parse_overrides(overrides or []), None if seeds is None else parse(seeds)
    given = settings.given(source, changes)  # most typing mistakes show here, before torch is imported
    machine.import_torch()
    from qfleet import api, preparing
    from qfleet.supervision.session import stopping_on_signals

    launch = _launch(address, local, detach)
    if chosen is None:
        _run(preparing.new_run(given, None, run_dir, launch), launch, detach)
        return
    options = {"address": launch.address, "local": local, "progress": launch.show}
    with stopping_on_signals(stop := threading.Event()):
        runs = api.train_seeds(source, chosen, run_dir=run_dir, overrides=changes, detach=detach, stop=stop, **options)
    for run in runs:
        print(f"{_shown(run.path)} is {run.status().state}", file=sys.stderr)
    print(f"Score the set with: qfleet eval {_shown(runs[0].path.parent)}", file=sys.stderr)


@app.command()
def check(
    source: Source,
    overrides: Overrides = None,
    local: Annotated[bool, Option("--local", help="Check for a run in one process.")] = False,
    cluster: Annotated[bool, Option("--cluster", help="Check for a run with --address, without connecting.")] = False,
) -> None:
    """Try a config without Ray: step the env, make one update, and describe the run."""
    from qfleet import settings

    given = settings.given(source, settings.parse_overrides(overrides or []))
    machine.import_torch()
    from qfleet import api

    print(api.check(given, local=local, cluster=cluster))


@app.command()
def resume(
    run: RunPath,
    overrides: Overrides = None,
    address: Address = None,
    local: Local = False,
    detach: Detach = False,
) -> None:
    """Go on from a run's latest checkpoint."""
    machine.import_torch()
    from qfleet import preparing, settings

    launch = _launch(address, local, detach)
    _run(preparing.resumed_run(run, settings.parse_overrides(overrides or []), launch), launch, detach)


@app.command()
def scale(run: RunPath, actors: Annotated[int, Option(help="How many actors should run.")]) -> None:
    """Change a live run's actor count."""
    Run(run).scale(actors)


@app.command()
def stop(run: RunPath) -> None:
    """Checkpoint a run, and return once it has ended."""
    print(f"The run is {Run(run).stop().state}.", file=sys.stderr)


@app.command()
def presets(
    name: Annotated[str | None, Argument(help="Print this one as a config file to start from.")] = None,
) -> None:
    """List the presets, or print one."""
    from qfleet import presets as recipes

    if name is None:
        for known in recipes.names():
            print(f"{known:<11}{recipes.summary(known)}")
        return
    from qfleet import settings

    print(f"# {recipes.summary(name)}\n{settings.template(name)}", end="")
