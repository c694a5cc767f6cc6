"""Each role against its ceiling, each agent's cost, and how quickly commands answer. Prints Markdown tables."""

import argparse
from contextlib import closing
from functools import partial

import numpy as np
from ale_py.vector_env import AtariVectorEnv

from benchmarks import compare, jobs
from benchmarks.recordings import GAMES
from benchmarks.rigs import Rig, rate, rig
from qfleet_actor.making import make_envs

ENVS = 16
AGENTS = {
    "tabular": {},
    "classic": {},
    "recurrent": {},
    "atari-cpu": {},
    "dqn": {},
    "rainbow": {},
    "apex": {},
    "btr": {"learner.batch_size": 32},
    "r2d2": {"learner.batch_size": 4},
}


def bare_env(game: str, seconds: float) -> float:
    with closing(AtariVectorEnv(GAMES[game], ENVS, num_threads=1, autoreset_mode="SameStep")) as envs:
        envs.reset(seed=0)
        rng = np.random.default_rng(0)
        return rate(lambda: len(envs.step(rng.integers(envs.single_action_space.n, size=ENVS))[1]), seconds)


def own_env(parts: Rig, seconds: float) -> float:
    rng = np.random.default_rng(0)
    with closing(make_envs(parts.config.env, parts.spec, ENVS, rng)) as envs:
        envs.reset()
        return rate(lambda: len(envs.step(rng.integers(parts.spec.actions, size=ENVS)).reward), seconds)


def ceilings(game: str, parts: Rig, seconds: float) -> compare.Figures:
    env, actor = bare_env(game, seconds), parts.actor_steps_per_s(seconds)
    bare, fed = parts.bare_samples_per_s(seconds), parts.fed_samples_per_s(seconds)
    return {
        "env": env,
        "own": own_env(parts, seconds),
        "actor": actor,
        "acting": 100 * actor / env,
        "bare": bare,
        "fed": fed,
        "feeding": 100 * fed / bare,
    }


def roles(args: argparse.Namespace) -> None:
    rows = {}
    for game in GAMES:
        for network in "nature", "compact":
            settings = {"env.id": f"ALE/{game}-v5", "network.name": network, "learner.batch_size": 256}
            with rig("atari-cpu", settings) as parts:
                rows |= compare.alternate(
                    {f"{game}, {network}": partial(ceilings, game, parts, args.seconds)}, args.runs
                )
    columns = {"env": "ale-py's vector env, steps/s", "own": "qfleet's", "actor": "actor", "acting": "% of ale-py's"}
    print(compare.table(rows, columns | {"bare": "bare update, samples/s", "fed": "fed", "feeding": "%"}), end="\n\n")


def agents(args: argparse.Namespace) -> None:
    rows = {}
    for preset, overrides in AGENTS.items():
        with rig(preset, overrides) as parts:
            rows[preset] = {
                "env": parts.config.env.id,
                "batch": parts.config.learner.batch_size,
                "actor": parts.actor_steps_per_s(args.seconds),
                "learner": parts.fed_samples_per_s(args.seconds),
            }
    columns = {"env": "env", "batch": "batch", "actor": "actor, steps/s", "learner": "learner, samples/s"}
    print(compare.table(rows, columns, "preset"), end="\n\n")


def commands(args: argparse.Namespace) -> None:
    def timed(*arguments: object) -> compare.Figures:
        return {"seconds": jobs.timed(*arguments)}

    def first_update(preset: str) -> compare.Figures:
        return {"seconds": jobs.steady_rates(preset, {}, seconds=0, settle_s=0)["first_update_s"]}

    with jobs.trained("cartpole", {"stop.env_steps": 100}, "--local") as (run, _):
        contenders = {"--help": partial(timed, "--help"), "status": partial(timed, "status", run)}
        contenders |= {
            f"train {name}, to its first update": partial(first_update, name) for name in ("cartpole", "pong")
        }
        print(compare.table(compare.alternate(contenders, args.runs), {"seconds": "seconds"}, "qfleet"), end="\n\n")


def main() -> None:
    tables = {"roles": roles, "agents": agents, "commands": commands}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    parser.add_argument("--runs", type=int, default=3, help="runs of each measurement; the median is shown")
    parser.add_argument("--seconds", type=float, default=1.5, help="time measured in each run")
    args = parser.parse_args()
    for name in args.tables:
        tables[name](args)


if __name__ == "__main__":
    main()
