"""Commands that show how runs are doing."""

import json

import typer

from qfleet.cli.arguments import Json, RunPath
from qfleet.storage.rundir import RunDir

app = typer.Typer()


@app.command()
def status(run: RunPath, as_json: Json = False) -> None:
    """Show a live or ended run."""
    print(json.dumps(RunDir.open(run).read_status(), indent=None if as_json else 2))
