"""Commands that use a trained policy."""

import gc
import json
import os
import sys
from typing import Annotated, Literal, TextIO

import typer
from typer import Option

from qfleet.cli.arguments import Json, RunPath, RunPaths
from qfleet_core import machine
from qfleet_core.errors import UsageError

app = typer.Typer()
Which = Annotated[Literal["latest", "best"], Option(help="The latest weights, or the best that were evaluated.")]


def _claim_stdout() -> TextIO:
    """From here on whatever else prints, from Python or from C, goes to standard error."""
    output = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    return output


@app.command("eval")
def evaluate(
    runs: RunPaths,
    episodes: Annotated[int, Option(min=1, max=1_000_000, help="Greedy episodes to play with each run.")] = 30,
    checkpoint: Which = "latest",
    seed: Annotated[int, Option(min=0, help="Another number gives other episodes.")] = 0,
    video: Annotated[str | None, Option(metavar="FILE", help="Also film one episode, as .mp4 or .gif.")] = None,
    as_json: Json = False,
) -> None:
    """Score the policies of one or more runs on fresh episodes."""
    output = _claim_stdout() if as_json else sys.stdout
    machine.import_torch()
    import qfleet
    from qfleet import scoring, seeds

    if video:
        if len(runs) > 1 or len(filmed := seeds.runs_in(runs[0])) > 1:
            raise UsageError("--video films one run; name just that one")
        frames = qfleet.record_video(filmed[0], video, checkpoint=checkpoint, seed=seed)
        print(f"Wrote {video}, {frames} frames.", file=sys.stderr)
    score = qfleet.evaluate(*runs, episodes=episodes, checkpoint=checkpoint, seed=seed)
    print(json.dumps(score) if as_json else scoring.to_text(score), file=output, flush=True)


@app.command()
def export(
    run: RunPath,
    output: Annotated[str, Option("-o", "--output", metavar="FILE.onnx", help="The file to write.")],
    checkpoint: Which = "latest",
) -> None:
    """Write a run's policy as one ONNX file, checked against torch."""
    machine.import_torch()
    gc.disable()  # searching the exporter's objects for garbage takes a second
    import qfleet

    difference = qfleet.export(run, output, checkpoint=checkpoint)
    print(f"Wrote {output}. On test inputs its values are within {difference:.1g} of torch's.", file=sys.stderr)
