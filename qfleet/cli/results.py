"""Commands that use a trained policy."""

import json
from typing import Annotated, Literal

import typer
from typer import Option

from qfleet.cli.arguments import Json, RunPath

app = typer.Typer()
Which = Annotated[Literal["latest", "best"], Option(help="The latest weights, or the best that were evaluated.")]


@app.command("eval")
def evaluate(
    run: RunPath,
    episodes: Annotated[int, Option(min=1, max=1_000_000, help="Greedy episodes to play.")] = 30,
    checkpoint: Which = "latest",
    as_json: Json = False,
) -> None:
    """Score a run's policy on fresh episodes."""
    from qfleet import scoring

    print(json.dumps(scoring.evaluate(run, episodes=episodes, checkpoint=checkpoint)))
