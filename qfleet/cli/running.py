"""Commands that start, steer and end runs."""

import os
import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import psutil
import typer
from typer import Argument, Option

from qfleet.cli.arguments import Address, Local, Overrides, RunPath, Source
from qfleet.control import Run
from qfleet.storage.rundir import RunDir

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


def _run(run: RunDir, launch: "Launch", detach: bool) -> None:
    from qfleet import api
    from qfleet.supervision.session import supervise

    path = shlex.quote(os.path.relpath(run.path) if run.path.is_relative_to(os.getcwd()) else str(run.path))  # noqa: PTH109
    print(f"Run directory: {path}", file=sys.stderr)
    if detach:
        api.spawn(run, launch, detach=True)
        print(f"Running in the background. Follow it with: qfleet status {path} --watch", file=sys.stderr)
    else:
        print(f"{supervise(run, launch)}. Score it with: qfleet eval {path}", file=sys.stderr)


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
) -> None:
    """Train an agent."""
    from qfleet import preparing, settings

    launch = _launch(address, local, detach)
    _run(preparing.new_run(source, settings.parse_overrides(overrides or []), run_dir, launch), launch, detach)


@app.command()
def resume(
    run: RunPath,
    overrides: Overrides = None,
    address: Address = None,
    local: Local = False,
    detach: Detach = False,
) -> None:
    """Go on from a run's latest checkpoint."""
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

    print(f"# {recipes.summary(name)}\n{settings.to_yaml(settings.load(name))}", end="")
