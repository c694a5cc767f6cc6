"""Users' own problems with no tuning: time to a score, the cost of acting, and the cost of Dict observations.

python -m benchmarks.tasks [NAME ...] [--seed N] [--whole]

Each task's config names only its env. A run stops once its evaluator has confirmed a little more than the mark,
and is then scored on fresh episodes. With --whole it uses the preset's full budget instead.
"""

import argparse
import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from benchmarks import compare, jobs
from benchmarks.peers.harness import repeat_for

INVENTORY = compare.HERE.parent / "examples" / "inventory.py"
LIMIT_S = 300
DICT_ENV_STEPS = 40_000


class Task(NamedTuple):
    env: str
    mark: float
    stop_at: float
    """Above the mark by about twice the standard error of the confirming episodes."""
    episodes: int
    """To confirm, and again to score. The noisier the returns, the more."""


TASKS = {
    "acrobot": Task("Acrobot-v1", -90, -85, 100),
    "lander": Task("LunarLander-v3", 200, 220, 100),
    "taxi": Task("Taxi-v4", 7, 7.4, 300),
    "lake": Task("FrozenLake-v1", 0.65, 0.69, 1000),
    "blackjack": Task("Blackjack-v1", -0.07, -0.055, 30_000),
    "minatar": Task("MinAtar/Breakout-v1", 5, 7, 100),
    "inventory": Task(f"{INVENTORY}:Inventory", 0, 0, 200),
}


def train(run: Path, env: str, *overrides: str) -> dict[str, Any]:
    (config := run.with_suffix(".yaml")).write_text(json.dumps({"env": {"id": env}}))
    jobs.qfleet("train", config, *overrides, "--run-dir", run)
    return json.loads(jobs.qfleet("status", run, "--json"))


def random_return(env_id: str, episodes: int) -> float:
    from qfleet_actor.making import make_env
    from qfleet_core.config import EnvConfig

    env, total = make_env(EnvConfig(id=env_id)), 0.0
    env.action_space.seed(0)
    for seed in range(episodes):
        env.reset(seed=seed)
        while True:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            total += float(reward)
            if terminated or truncated:
                break
    return total / episodes


def learn(name: str, folder: Path, seed: int, whole: bool) -> compare.Figures:
    task, note = TASKS[name], ""
    if name == "inventory":
        from examples.inventory import best_base_stock

        profit, level = best_base_stock(task.episodes)
        task, note = task._replace(mark=profit, stop_at=1.03 * profit), f"the mark is base stock {level}"
    elif name == "minatar":
        note = f"random play scores {random_return(task.env, 1000):.2f}"
    stop = [f"stop.eval_return={task.stop_at}", f"eval.confirm_episodes={task.episodes}"]
    stop.append(f"eval.episodes={max(10, task.episodes // 10)}")
    status = train(folder / name, task.env, f"seed={seed}", f"stop.seconds={LIMIT_S}", *([] if whole else stop))
    score = json.loads(jobs.qfleet("eval", folder / name, "--episodes", task.episodes, "--json"))
    return {
        "mark": task.mark,
        "score": score["mean_return"],
        "interval": "{:.4g} to {:.4g}".format(*score["ci95"]),
        "episodes": task.episodes,
        "seconds": status["seconds"],
        "env_steps": status["env_steps"],
        "note": note,
    }


def time_acting(run: str) -> compare.Figures:
    """Runs in a process of its own: the peers' for Stable-Baselines3, whose default network is the smaller."""
    observation = gym.make("CartPole-v1").reset(seed=0)[0]
    if run == "sb3":
        from stable_baselines3 import DQN

        model = DQN("MlpPolicy", "CartPole-v1", buffer_size=1)
        act = partial(model.predict, observation, deterministic=True)
    else:
        import qfleet

        act = partial(qfleet.load_policy(run).act, observation)
    repeat_for(0.3, act)
    calls, seconds = repeat_for(1, act)
    return {"microseconds": 1e6 * seconds / calls}


def acting(folder: Path) -> str:
    train(folder / "act", "CartPole-v1", "stop.learner_steps=10", "eval.episodes=0", "--local")
    in_peers = [compare._python("peers"), "-m", "benchmarks.tasks", "--time-acting=sb3"]
    contenders = {
        "qfleet `act`": compare.module("benchmarks.tasks", time_acting=folder / "act"),
        "Stable-Baselines3 `predict`": partial(compare._run, in_peers),
    }
    return compare.table(compare.alternate(contenders), {"microseconds": "µs a call"}, "CartPole")


class Drift(gym.Env):
    """Sixteen numbers, as one Box or as a Dict of four. It costs next to nothing, so the trainer's share shows."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, nested: bool) -> None:
        parts = gym.spaces.Dict({key: gym.spaces.Box(0, 1, (4,)) for key in "abcd"})
        self.nested, self.observation_space = nested, parts if nested else gym.spaces.Box(0, 1, (16,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps = 0
        return self._observe(), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, self.steps = float(self.values[action]), self.steps + 1
        return self._observe(), reward, False, self.steps == 100, {}

    def _observe(self) -> Any:
        self.values = v = self.np_random.random(16, np.float32)
        return {"a": v[:4], "b": v[4:8], "c": v[8:12], "d": v[12:]} if self.nested else v


def throughput(folder: Path, nested: bool) -> compare.Figures:
    """From the first line of metrics after learning has begun to the last with actors at work."""
    run = Path(tempfile.mkdtemp(dir=folder)) / "run"
    train(
        run, f"{__file__}:Drift", f"env.kwargs.nested={nested}", f"stop.env_steps={DICT_ENV_STEPS}", "eval.episodes=0"
    )
    lines = jobs.rows(run)
    first, *_, last = (line for line in lines if line["samples"] and line["env_steps"] < DICT_ENV_STEPS)
    return {"env_steps_per_s": (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])}


def nesting(folder: Path) -> str:
    rows = compare.alternate({name: partial(throughput, folder, name == "Dict") for name in ("Box", "Dict")})
    for row in rows.values():
        row["share"] = f"{row['env_steps_per_s'] / rows['Box']['env_steps_per_s']:.0%}"
    return compare.table(rows, {"env_steps_per_s": "env steps/s", "share": "of the Box's"}, "16 numbers")


def main() -> None:
    timings = {"act": acting, "dict": nesting}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=[*TASKS, *timings], help=", ".join([*TASKS, *timings]))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--whole", action="store_true")
    parser.add_argument("--time-acting", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.time_acting:
        print(json.dumps(time_acting(options.time_acting)))
        return
    if unknown := set(options.names) - {*TASKS, *timings}:
        parser.error(f"there is no task {min(unknown)}")
    with tempfile.TemporaryDirectory() as scratch:
        rows = {}
        for name in filter(TASKS.__contains__, options.names):
            rows[name] = learn(name, Path(scratch), options.seed, options.whole)
            print(name, rows[name], file=sys.stderr, flush=True)
        if rows:
            print(compare.table(rows, {key: key.replace("_", " ") for key in next(iter(rows.values()))}), end="\n\n")
        for name in filter(timings.__contains__, options.names):
            print(timings[name](Path(scratch)), end="\n\n")
    if missed := [name for name, row in rows.items() if row["score"] < row["mark"]]:
        sys.exit(f"below the mark: {', '.join(missed)}")


if __name__ == "__main__":
    main()
