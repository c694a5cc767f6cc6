"""Whole-system env steps per second: `qfleet train` beside Stable-Baselines3 and RLlib. Prints Markdown tables."""

import argparse
import json
from functools import partial
from typing import Any

import torch

from benchmarks import compare, jobs
from benchmarks.recordings import GAMES, WORK
from qfleet_core.networks import has_native_bfloat16

BATCH_SIZE = 256
# What the scripts in benchmarks/peers are set to.
SHARED = {
    "exploration": {"start": 0.05, "end": 0.05},
    "replay.capacity": 100_000,
    "replay.min_size": 1024,
    "learner.batch_size": BATCH_SIZE,
    "learner.learning_rate": 1e-4,
    "learner.final_learning_rate": None,
    "learner.publish_every": 8,
    "agent.loss": "huber",
    "eval.episodes": 0,
    "stop": {"env_steps": None, "eval_return": None},
}
PLAIN = {"network.dueling": False, "agent.double": False, "agent.n_step": 1, "replay.priority_exponent": 0}
APE_X = {"network.dueling": True, "agent.double": True, "agent.n_step": 3, "replay.priority_exponent": 0.6}
NATURE = {"network.name": "nature"}
MLP = {"network.hidden": [256, 256], "network.layer_norm": False}
COLUMNS = {"env_steps_per_s": "steps/s", "samples_per_s": "samples/s", "times": "times the peer"}


def ours(env: str, ratio: int, seconds: float, settings: dict[str, Any]) -> compare.Contender:
    varied = {"env.id": env, "replay.samples_per_insert": ratio, "learner.target_every": 8000 * ratio // BATCH_SIZE}
    preset = "atari-cpu" if env.startswith("ALE/") else "classic"
    return partial(jobs.steady_rates, preset, SHARED | settings | varied, seconds=seconds)


def race(env: str, ratio: int, peer: str, entries: dict[str, dict[str, Any]], args: argparse.Namespace) -> None:
    options = {"env": env, "samples_per_insert": ratio, "batch_size": BATCH_SIZE, "seconds": args.seconds}
    contenders = {name: ours(env, ratio, args.seconds, settings) for name, settings in entries.items()}
    rows = compare.alternate(contenders | {peer: compare.peer(f"{peer.lower()}_dqn", **options)}, args.runs)
    for figures in rows.values():
        # The ratio ties steps to samples, which come in far smaller lumps and so time more exactly.
        figures["times"] = figures["samples_per_s"] / rows[peer]["samples_per_s"]
    WORK.mkdir(exist_ok=True)
    (WORK / f"race {env.rpartition('/')[2]} {ratio} {peer}.json").write_text(json.dumps(rows))
    print(compare.table(rows, COLUMNS, f"{env}, {ratio} samples per insert"), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="*", choices=[*GAMES, "CartPole"], default=[*GAMES, "CartPole"])
    parser.add_argument("--ratios", nargs="+", type=int, default=[1, 8], help="samples per insert")
    parser.add_argument("--peers", nargs="+", choices=["SB3", "RLlib"], default=["SB3", "RLlib"])
    parser.add_argument("--float32", action=argparse.BooleanOptionalAction, default=True, help="also without bfloat16")
    parser.add_argument("--runs", type=int, default=3, help="runs of each system; the median is shown")
    parser.add_argument("--seconds", type=float, default=10.0, help="time measured in each run")
    args = parser.parse_args()
    for game in args.games:
        for ratio in args.ratios:
            if game == "CartPole":
                race("CartPole-v1", ratio, "SB3", {"qfleet": PLAIN | MLP}, args)
                continue
            for peer in args.peers:
                entries = {"qfleet": NATURE | (PLAIN if peer == "SB3" else APE_X)}
                if args.float32 and has_native_bfloat16(torch.device("cpu")):
                    entries["qfleet, float32"] = entries["qfleet"] | {"network.precision": "float32"}
                race(f"ALE/{game}-v5", ratio, peer, entries, args)


if __name__ == "__main__":
    main()
