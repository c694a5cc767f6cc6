"""Does it learn? Each study trains through the `qfleet` command and prints a Markdown table with every seed."""

import argparse
import itertools
import json
import math
import statistics
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import compare, jobs
from benchmarks.recordings import WORK

TEACHERS, HIDDEN = "examples/teachers.py", "examples/partly_observed.py"
COLUMNS = {
    "seconds": "seconds",
    "env_steps": "env steps",
    "learner_steps": "updates",
    "exploring": "exploring return, last third",
    "score": "score afterwards",
}


class Trial(NamedTuple):
    name: str
    preset: str
    overrides: Mapping[str, Any]
    episodes: int = 100
    flags: tuple[str, ...] = ()


def until(mark: float | None, env_steps: int) -> dict[str, Any]:
    return {"stop.eval_return": mark, "stop.env_steps": env_steps}


def cartpole(scratch: Path) -> Iterator[Trial]:
    yield Trial("cartpole", "cartpole", {})


def pong(scratch: Path) -> Iterator[Trial]:
    yield Trial("pong", "pong", {"stop.seconds": 600}, episodes=0)


def atari(scratch: Path) -> Iterator[Trial]:
    for game in "Pong", "Breakout", "Freeway", "MsPacman":
        yield Trial(f"{game}-v5", "atari-cpu", {"env.id": f"ALE/{game}-v5", "stop.seconds": 600}, episodes=16)


def actors(scratch: Path) -> Iterator[Trial]:
    task = {"env.id": "Acrobot-v1", "eval.episodes": 0} | until(None, 60_000)
    yield Trial("--local", "classic", task, flags=("--local",))
    for count in 1, 2, 6:
        yield Trial(f"{count} actors", "classic", task | {"actors.count": count})


def tabular(scratch: Path) -> Iterator[Trial]:
    yield Trial("FrozenLake", "tabular", {"eval.episodes": 0}, episodes=2000)


def memory(scratch: Path) -> Iterator[Trial]:
    for task, mark, steps in ("blind_cartpole", 450, 120_000), ("CueRecall", 0.99, 100_000):
        for preset in "recurrent", "classic":
            yield Trial(f"{task}, {preset}", preset, {"env.id": f"{HIDDEN}:{task}"} | until(mark, steps))


def papers(scratch: Path) -> Iterator[Trial]:
    """The Atari presets' agents, with a small network and a short schedule, on CartPole."""
    small = {"env.id": "CartPole-v1", "network.name": "mlp", "replay.min_size": 2000, "replay.capacity": 100_000}
    small |= {"learner": {"learning_rate": 1e-3, "target_every": 50}, "eval.cpu_share": 0.3} | until(450, 300_000)
    schedule = {"exploration.env_steps": 20_000}
    yield Trial("dqn", "dqn", small | schedule | {"replay.samples_per_insert": 4})
    yield Trial("apex", "apex", small | {"replay.samples_per_insert": 16})
    yield Trial("rainbow", "rainbow", small | {"network.value_range": [0, 100], "replay.samples_per_insert": 4})
    yield Trial("btr", "btr", small | schedule | {"learner.batch_size": 64})
    sequences = {
        "network.memory": 64,
        "agent": {"sequence_length": 16, "burn_in": 8},
        "learner.optimizer_epsilon": 1e-5,
    }
    yield Trial("r2d2", "r2d2", small | sequences | {"replay.samples_per_insert": 0.5})


def _recorded(scratch: Path, env: str, teacher: str, episodes: int, epsilon: float) -> dict[str, Any]:
    path = scratch / f"{teacher}.npz"
    options = ["--policy", f"{TEACHERS}:{teacher}", "--episodes", episodes, "--epsilon", epsilon, "-o", path]
    jobs.qfleet("record", "classic", f"env.id={env}", *options)
    with np.load(path) as log:
        print(f"The {env} log has {len(log['rewards']):,} steps, mean return {log['rewards'].sum() / episodes:.1f}.")
    return {"env.id": env, "demos.path": str(path)}


def demonstrations(scratch: Path) -> Iterator[Trial]:
    demos, goal = _recorded(scratch, "MountainCar-v0", "mountain_car", 20, 0), until(-120, 600_000)
    pretraining = {"demos.pretrain_steps": 1000, "exploration.start": 1}  # both trials explore alike
    yield Trial("MountainCar, 20 demonstrations", "classic", demos | goal | pretraining)
    yield Trial("MountainCar, none", "classic", {"env.id": "MountainCar-v0"} | goal)


def offline(scratch: Path) -> Iterator[Trial]:
    settings = {"actors.count": 0, "eval.episodes": 0}
    for env, teacher, episodes, epsilon in (
        ("CartPole-v1", "cartpole", 100, 0.6),
        ("CartPole-v1", "cartpole", 500, 1),
        ("LunarLander-v3", "lunar_lander", 100, 0.3),
    ):
        log = _recorded(scratch, env, teacher, episodes, epsilon)
        yield Trial(f"{env}, {epsilon:.0%} random", "classic", log | settings, episodes=48)


def exploring_return(rows: list[dict[str, Any]], after: float, until: float) -> float:
    """The mean over the actors' episodes that ended between these env steps."""
    episodes = total = 0.0
    for before, row in itertools.pairwise(rows):
        if after < row["env_steps"] <= until and row.get("episode_return") is not None:
            ended = row["episodes"] - before["episodes"]
            episodes, total = episodes + ended, total + ended * row["episode_return"]
    return total / episodes if episodes else math.nan


def measure(trial: Trial, seed: int, flags: list[str]) -> compare.Figures:
    """With no `episodes`, the score is the run's own last one. Its metrics are kept for charts."""
    with jobs.trained(trial.preset, {**trial.overrides, "seed": seed}, *{*trial.flags, *flags}) as (run, seconds):
        status = jobs.status(run)
        WORK.mkdir(exist_ok=True)
        (WORK / f"{trial.name}-{seed}.json").write_text(json.dumps(rows := jobs.rows(run)))
        score = jobs.score(run, trial.episodes) if trial.episodes else status["eval_return"]
    return {
        "seconds": seconds,
        "env_steps": status["env_steps"],
        "learner_steps": status["learner_steps"],
        "exploring": exploring_return(rows, status["env_steps"] * 2 / 3, status["env_steps"]),
        "score": score,
    }


def main() -> None:
    studies = [cartpole, pong, atari, actors, tabular, memory, papers, demonstrations, offline]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=[study.__name__ for study in studies])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    parser.add_argument("--only", help="run only the trials with this in their name")
    parser.add_argument("--local", action="store_true", help="train in one process")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="qfleet-benchmark-") as scratch:
        for trial in globals()[args.study](Path(scratch)):
            if args.only and args.only not in trial.name:
                continue
            rows = {f"seed {seed}": measure(trial, seed, ["--local"] * args.local) for seed in args.seeds}
            rows["median"] = {key: statistics.median(row[key] for row in rows.values()) for key in COLUMNS}
            print(compare.table(rows, COLUMNS, trial.name), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
