"""The command that records demonstrations."""

import statistics
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from qfleet.cli.arguments import Overrides
from qfleet.cli.results import Which
from qfleet.storage.rundir import RunDir
from qfleet_core.errors import UsageError
from qfleet_core.paths import user_path

app = typer.Typer()


@app.command()
def record(
    source: Annotated[str, Argument(metavar="RUN|PRESET|FILE.yaml", help="A run, or a config that names the env.")],
    output: Annotated[str, Option("-o", "--output", metavar="FILE.npz", help="The file to write.")],
    overrides: Overrides = None,
    episodes: Annotated[int, Option(min=1, max=1_000_000, help="Episodes to record.")] = 10,
    policy: Annotated[str | None, Option(metavar="file.py:name", help="Play with this function instead.")] = None,
    keyboard: Annotated[bool, Option("--keyboard", help="Play yourself, one key for each step.")] = False,
    epsilon: Annotated[float, Option(min=0, max=1, help="The share of actions that are random.")] = 0.0,
    checkpoint: Which = "latest",
    seed: Annotated[int, Option(min=0, help="Another number gives other episodes.")] = 0,
) -> None:
    """Save episodes as demonstrations, for demos.path."""
    import qfleet
    from qfleet import recording, settings
    from qfleet.keyboard import Keyboard, single_keys, with_window
    from qfleet_actor.making import describe_env
    from qfleet_core import references

    run = RunDir(user_path(source))
    if policy and keyboard:
        raise UsageError("--policy and --keyboard both choose the actions; give one of them")
    config = settings.load(run.config_file if run.holds_run() else source, settings.parse_overrides(overrides or []))
    env, spec = describe_env(config.env)
    config = config.model_copy(update={"env": env})
    demonstrator: recording.Demonstrator
    if keyboard:
        demonstrator, config = Keyboard(spec), config if spec.frames_per_step else with_window(config)
    elif policy:
        demonstrator = recording.FunctionDemonstrator(references.load(references.anchor(policy, Path.cwd())))
    elif run.holds_run():
        demonstrator = qfleet.load_policy(source, checkpoint)
    else:
        raise UsageError(f"{source} is not a run, so it has no policy; add --policy file.py:name or --keyboard")
    with single_keys() if keyboard else nullcontext():
        steps, returns = recording.record(
            config, spec, demonstrator, output, episodes=episodes, epsilon=epsilon, seed=seed
        )
    mean = f" with a mean return of {statistics.mean(returns):.4g}" if returns else ""
    print(f"Wrote {output}: {steps} steps, {len(returns)} whole episodes{mean}.", file=sys.stderr)
