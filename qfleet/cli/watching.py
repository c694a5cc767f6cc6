"""Commands that show how runs are doing."""

import contextlib
import json
import sys
import time
from collections.abc import Iterator
from typing import Annotated, Any

import typer
from typer import Option

from qfleet.cli.arguments import Json, RunPath, RunPaths
from qfleet.storage.rundir import LIVE_STATES, RunDir
from qfleet_core.errors import UsageError

app = typer.Typer()
WATCH_EVERY_S = 1.0


@app.command()
def status(
    run: RunPath,
    as_json: Json = False,
    watch: Annotated[bool, Option("--watch", help="Keep showing it until the run ends.")] = False,
) -> None:
    """Show a live or ended run."""
    directory = RunDir.open(run)
    if as_json:
        for reading in _readings(directory, watch):
            print(json.dumps(reading), flush=True)
    elif watch:
        from qfleet.monitoring.terminal import Display

        with contextlib.closing(Display(directory.path.name, sys.stdout)) as display:
            for reading in _readings(directory, watch):
                display.update(reading)
    else:
        from rich.console import Console

        from qfleet.monitoring.screen import screen

        console = Console()
        console.print(screen(directory.path.name, directory.read_status(), console.width))


def _readings(run: RunDir, watch: bool) -> Iterator[dict[str, Any]]:
    with contextlib.suppress(KeyboardInterrupt):
        yield (reading := run.read_status())
        while watch and reading["state"] in LIVE_STATES:
            time.sleep(WATCH_EVERY_S)
            yield (reading := run.read_status())


@app.command()
def dashboard(
    runs: RunPaths,
    port: Annotated[int, Option(min=0, max=65_535, metavar="N", help="0 takes any free port.")] = 0,
    host: Annotated[str, Option(help="The address to listen on. The page has no login.")] = "127.0.0.1",
) -> None:
    """Serve a web page for live or ended runs, and compare them."""
    from qfleet.monitoring.server import Server
    from qfleet.seeds import runs_in

    directories = list(dict.fromkeys(RunDir.open(run) for path in runs for run in runs_in(path)))
    for directory in directories:
        directory.read_status()
    try:
        server = Server(directories, host, port)
    except UsageError as error:
        raise UsageError(f"{error}; change --port or --host") from None
    with server, contextlib.suppress(KeyboardInterrupt):
        print(f"Dashboard: {server.url} (Ctrl-C ends it)", flush=True)
        server.serve_forever()
