"""cpprb's prioritized buffer, in this process, with overlapping frames stored once.

Prints one JSON line: inserts_per_s, samples_per_s, bytes_per_step and version.
"""

import os

import numpy as np
from cpprb import PrioritizedReplayBuffer
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.peers import replay_workload as workload
from benchmarks.peers.harness import report


class CpprbReplay:
    def __init__(self, capacity: int) -> None:
        self._buffer = PrioritizedReplayBuffer(
            capacity,
            {
                "window": {"shape": (*workload.FRAME_SHAPE, workload.WINDOW), "dtype": np.uint8},
                "scalars": {"shape": 3, "dtype": np.float32},
            },
            alpha=workload.PRIORITY_EXPONENT,
            stack_compress="window",
        )

    def insert(self, episodes: list[workload.Episode]) -> None:
        for frames, scalars in episodes:
            self._buffer.add(window=sliding_window_view(frames, workload.WINDOW, axis=0), scalars=scalars)
            self._buffer.on_episode_end()

    def sample(self) -> workload.Batch:
        batch = self._buffer.sample(workload.BATCH_SIZE)
        windows = np.moveaxis(batch["window"], -1, 1)
        return workload.Batch.from_windows(batch["indexes"], windows, batch["scalars"])

    def update(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        self._buffer.update_priorities(keys, priorities)


def main() -> None:
    args = workload.parse_arguments(__doc__)
    episodes = workload.load_episodes(args.frames, args.capacity)
    figures = workload.measure(
        lambda: CpprbReplay(args.capacity), episodes, storing_pid=os.getpid(), seconds=args.seconds
    )
    report("cpprb", figures)


if __name__ == "__main__":
    main()
