"""The workload and the measurement that the DQN peers share."""

import argparse
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import ale_py
import gymnasium as gym

from benchmarks.peers.harness import CORES, repeat_for

ENVS = 16
CAPACITY = 100_000
EPSILON = 0.05
LEARNING_STARTS = 1024
TARGET_COPY_ENV_STEPS = 8000
WARM_UP_UPDATES = 3

gym.register_envs(ale_py)


class Cycle(NamedTuple):
    """One turn of a synchronous trainer: step all envs `vector_steps` times, then make `updates` updates."""

    vector_steps: int
    updates: int


class Progress(NamedTuple):
    env_steps: int
    updates: int


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--env", required=True, help="Gymnasium id, such as ALE/Pong-v5")
    parser.add_argument("--samples-per-insert", type=Fraction, required=True, help="samples per env step")
    parser.add_argument("--batch-size", type=int, default=256, help="samples per update")
    parser.add_argument("--seconds", type=float, default=10.0, help="time measured, after the warm-up")
    args = parser.parse_args()
    if min(args.samples_per_insert, args.batch_size, args.seconds) <= 0:
        parser.error("--samples-per-insert, --batch-size and --seconds must be positive")
    return args


def shortest_cycle(samples_per_insert: Fraction, batch_size: int, min_vector_steps: int = 1) -> Cycle:
    updates, vector_steps = (samples_per_insert * ENVS / batch_size).as_integer_ratio()
    repeats = math.ceil(min_vector_steps / vector_steps)
    return Cycle(vector_steps * repeats, updates * repeats)


def native_atari(env_id: str, autoreset_mode: gym.vector.AutoresetMode) -> gym.vector.VectorEnv:
    """ale-py's C++ vector env: uint8 [4, 84, 84], frame skip 4 and sticky actions as the v5 id says."""
    return gym.make_vec(env_id, ENVS, "vector_entry_point", num_threads=CORES, autoreset_mode=autoreset_mode)


def steady_rates(run_cycle: Callable[[], Progress], *, batch_size: int, seconds: float) -> dict[str, float]:
    """Time whole cycles once learning is under way. `run_cycle` returns the trainer's own running totals."""
    history = [run_cycle()]
    while history[-1].updates < WARM_UP_UPDATES:
        history.append(run_cycle())
    start = history[-1]
    _, elapsed_s = repeat_for(seconds, lambda: history.append(run_cycle()))
    return {
        "env_steps_per_s": (history[-1].env_steps - start.env_steps) / elapsed_s,
        "samples_per_s": (history[-1].updates - start.updates) * batch_size / elapsed_s,
    }
