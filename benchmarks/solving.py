"""Seconds from the command to a solved small task, beside Stable-Baselines3 with tuned settings. Prints Markdown."""

import argparse
import math
import statistics
import time
from collections.abc import Sequence
from functools import partial

import gymnasium as gym

from benchmarks import compare, jobs

PRESETS = {"CartPole-v1": "cartpole", "Acrobot-v1": "classic", "LunarLander-v3": "classic"}


def ours(env: str, seed: int, limit_s: float, flags: Sequence[str] = ()) -> float:
    mark = gym.spec(env).reward_threshold
    settings = {"env.id": env, "seed": seed, "eval": {"episodes": 10, "confirm_episodes": 50}}
    settings["stop"] = {"eval_return": mark, "seconds": limit_s}
    with jobs.trained(PRESETS[env], settings, *flags) as (run, seconds):
        return seconds if "stop.eval_return" in jobs.status(run)["reason"] else math.inf


def theirs(env: str, seed: int, limit_s: float) -> float:
    run = compare.peer("sb3_zoo", env=env, seed=seed, seconds=limit_s)
    started = time.perf_counter()
    return time.perf_counter() - started if run()["solved"] else math.inf


def shown(seconds: float) -> str:
    return f"{seconds:.0f}" if seconds < math.inf else "no"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", nargs="+", choices=PRESETS, default=list(PRESETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3, 4])
    parser.add_argument("--limit", type=float, default=120.0, help="seconds after which a run counts as unsolved")
    args = parser.parse_args()
    systems = {"qfleet": ours, "qfleet --local": partial(ours, flags=["--local"]), "Stable-Baselines3": theirs}
    for env in args.envs:
        times: dict[str, dict[str, float]] = {name: {} for name in systems}
        for seed in args.seeds:
            for name, system in systems.items():
                times[name][f"seed {seed}"] = system(env, seed, args.limit)
        for row in times.values():
            row["median"] = statistics.median(row.values())
        rows = {name: {key: shown(seconds) for key, seconds in row.items()} for name, row in times.items()}
        print(compare.table(rows, {key: key for key in times["qfleet"]}, env), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
