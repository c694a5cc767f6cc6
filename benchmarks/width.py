"""Each command on inputs that nothing was tuned for, at one size and at ten times that. Prints Markdown tables."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks import compare, jobs

SHAPES = {
    "RGB 64x64": {"shape": [64, 64, 3]},
    "RGB 200x200": {"shape": [200, 200, 3]},
    "1,000 floats": {"shape": [1000]},
    "10,000 floats": {"shape": [10_000]},
    "100 actions": {"actions": 100},
    "1,000 actions": {"actions": 1000},
    "10-step episodes": {"length": 10},
    "1-step episodes": {"length": 1},
}
ENV_STEPS = 3000
SMALL = {"eval.episodes": 0, "replay.min_size": 500, "replay.capacity": 20_000, "replay.samples_per_insert": 4}


class Noise(gym.Env):
    """Each step changes a few rows of the observation. It costs next to nothing, so qfleet's share shows."""

    def __init__(self, shape: tuple[int, ...] = (4,), actions: int = 4, length: int = 50) -> None:
        dtype: Any = np.uint8 if len(shape) == 3 else np.float32
        self.observation_space = gym.spaces.Box(0, 255, tuple(shape), dtype)
        self.action_space = gym.spaces.Discrete(actions)
        self.length, self.state = length, np.zeros(shape, dtype)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.steps = 0
        return self.state, {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        rows = len(self.state) // 10 + 1
        self.state[self.np_random.integers(len(self.state), size=rows)] = self.np_random.integers(256)
        self.steps += 1
        return self.state, float(action == 0), self.steps == self.length, False, {}


def shapes(folder: Path) -> dict[str, compare.Figures]:
    rows = {}
    for index, (name, kwargs) in enumerate(SHAPES.items()):
        preset, run = "images" if "RGB" in name else "classic", folder / str(index)
        given = jobs.arguments(SMALL | {"env.id": f"{__file__}:Noise", "env.kwargs": kwargs})
        rows[name] = {
            "check": jobs.timed("check", preset, *given),
            "train": jobs.timed("train", preset, *given, f"stop.env_steps={ENV_STEPS}", "--local", "--run-dir", run),
            "eval": jobs.timed("eval", run),
            "export": jobs.timed("export", run, "-o", folder / "policy.onnx"),
        }
    return rows


def stores(folder: Path) -> dict[str, compare.Figures]:
    rows, rng = {}, np.random.default_rng(0)
    for steps in 200_000, 2_000_000:
        log, run = folder / "log.npz", folder / f"run-{steps}"
        seen, ends = rng.random((steps + 1, 4), np.float32), np.arange(steps) % 100 == 99
        flags = {"terminations": ends, "truncations": np.zeros(steps, bool)}
        actions, rewards = rng.integers(2, size=steps), np.ones(steps)
        np.savez(log, observations=seen[:-1], next_observations=seen[1:], actions=actions, rewards=rewards, **flags)
        offline = jobs.arguments({"demos.path": str(log), "actors.count": 0, "stop.learner_steps": 1})
        filling = {"env.id": f"{__file__}:Noise", "actors.envs_per_actor": 256, "stop.env_steps": steps}
        filling |= {"replay": {"capacity": steps, "samples_per_insert": 0.01}}
        local = ["eval.episodes=0", "--local", "--run-dir"]
        rows[f"{steps:,} steps"] = {
            "train on a dataset": jobs.timed("train", "classic", *offline, *local, folder / f"offline-{steps}"),
            "fill and save replay": jobs.timed("train", "classic", *jobs.arguments(filling), *local, run),
            "resume it": jobs.timed("resume", run, f"stop.env_steps={steps + 1000}", "--local"),
            "status": jobs.timed("status", run),
        }
    return rows


def main() -> None:
    tables = {"shapes": shapes, "stores": stores}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    for name in parser.parse_args().tables:
        with tempfile.TemporaryDirectory(prefix="qfleet-benchmark-") as folder:
            rows = tables[name](Path(folder))
        print(compare.table(rows, {key: key for key in next(iter(rows.values()))}, "seconds"), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
