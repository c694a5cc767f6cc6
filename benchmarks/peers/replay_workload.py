"""The workload and the measurement that qfleet's replay and its peers share.

A 3-step transition over 4-frame stacks spans 7 consecutive frames. Both peers store that window and return
the observation and the next one as two views of it, so neither fetches a frame twice or pays for a copy.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from benchmarks.peers.harness import keep_freed_memory, repeat_for, resident_bytes

STACK = 4
N_STEP = 3
WINDOW = STACK + N_STEP
FRAME_SHAPE = (84, 84)
GAMMA = 0.99
PRIORITY_EXPONENT = 0.6
BATCH_SIZE = 512
WARM_UP_S = 0.5


class Episode(NamedTuple):
    """Transition t has the window `frames[t : t + WINDOW]`."""

    frames: np.ndarray  # uint8 [L + WINDOW - 1, 84, 84]
    scalars: np.ndarray  # float32 [L, 3]: action, n-step reward, discount


class Batch(NamedTuple):
    keys: np.ndarray
    observations: np.ndarray  # uint8 [B, STACK, 84, 84]
    next_observations: np.ndarray
    scalars: np.ndarray

    @classmethod
    def from_windows(cls, keys: np.ndarray, windows: np.ndarray, scalars: np.ndarray) -> "Batch":
        return cls(keys, windows[:, :STACK], windows[:, N_STEP:], scalars)


class Replay(Protocol):
    def insert(self, episodes: list[Episode]) -> None:
        """Return once every transition can be sampled."""

    def sample(self) -> Batch: ...

    def update(self, keys: np.ndarray, priorities: np.ndarray) -> None: ...


def parse_arguments(description: str | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--frames",
        type=Path,
        required=True,
        help=".npz of frames, actions, rewards and ends, each [T, E, ...]",
    )
    parser.add_argument("--seconds", type=float, default=5.0, help="time spent sampling, after the warm-up")
    parser.add_argument("--capacity", type=int, default=100_000, help="transitions inserted and held")
    args = parser.parse_args()
    if min(args.seconds, args.capacity) <= 0:
        parser.error("--seconds and --capacity must be positive")
    if not args.frames.is_file():
        parser.error(f"--frames {args.frames} is not a file")
    return args


def _episode(frames: np.ndarray, actions: np.ndarray, rewards: np.ndarray) -> Episode:
    returns = np.correlate(np.pad(rewards, (0, N_STEP - 1)), GAMMA ** np.arange(N_STEP), "valid")
    discounts = np.full(len(rewards), GAMMA**N_STEP)
    discounts[-N_STEP:] = 0
    return Episode(
        frames=np.pad(frames, ((STACK - 1, N_STEP), (0, 0), (0, 0))),
        scalars=np.stack([actions, returns, discounts], axis=1).astype(np.float32),
    )


def _recorded_episodes(path: Path) -> Iterator[Episode]:
    """Split each env's play into episodes. The end of the recording counts as a termination."""
    with np.load(path) as file:
        columns, ends = [file[name] for name in ("frames", "actions", "rewards")], file["ends"]
    for env in range(ends.shape[1]):
        starts = np.flatnonzero(ends[:-1, env]) + 1
        yield from map(_episode, *(np.split(column[:, env], starts) for column in columns))


def load_episodes(path: Path, transitions: int) -> list[Episode]:
    """Exactly `transitions` transitions, cycling through the recording."""
    episodes = []
    for frames, scalars in itertools.cycle(_recorded_episodes(path)):
        length = min(len(scalars), transitions)
        episodes.append(Episode(frames[: length + WINDOW - 1], scalars[:length]))
        transitions -= length
        if transitions == 0:
            break
    return episodes


def measure(
    create: Callable[[], Replay], episodes: list[Episode], *, storing_pid: int, seconds: float
) -> dict[str, float]:
    """Fill an empty replay, then sample it with a priority update for every batch."""
    transitions = sum(len(episode.scalars) for episode in episodes)
    empty_bytes = resident_bytes(storing_pid)  # before creation, since a buffer may fill its memory up front
    replay = create()
    start = time.perf_counter()
    replay.insert(episodes)
    insert_s = time.perf_counter() - start
    stored_bytes = resident_bytes(storing_pid) - empty_bytes

    keep_freed_memory()  # only now, so that it cannot inflate the memory figure
    return {
        "inserts_per_s": transitions / insert_s,
        "samples_per_s": samples_per_s(replay, seconds),
        "bytes_per_step": stored_bytes / transitions,
    }


def samples_per_s(replay: Replay, seconds: float) -> float:
    rng = np.random.default_rng(0)

    def learn() -> None:
        replay.update(replay.sample().keys, rng.uniform(0.1, 2.0, BATCH_SIZE))

    repeat_for(WARM_UP_S, learn)
    batches, sample_s = repeat_for(seconds, learn)
    return batches * BATCH_SIZE / sample_s
