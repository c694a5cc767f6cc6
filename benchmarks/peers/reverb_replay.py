"""A prioritized Reverb table in another process, with a trajectory writer and a prefetching dataset.

Prints one JSON line: inserts_per_s, samples_per_s, bytes_per_step and version.
"""

import contextlib
import multiprocessing
import tempfile
from collections.abc import Iterator
from multiprocessing.connection import Connection

import numpy as np
import reverb
import tensorflow as tf

from benchmarks.peers import replay_workload as workload
from benchmarks.peers.harness import refuse_default_route, report

TABLE = "transitions"
CHUNK_LENGTH = 7
TIMEOUT_S = 60


def serve(capacity: int, parent: Connection) -> None:
    table = reverb.Table(
        TABLE,
        sampler=reverb.selectors.Prioritized(workload.PRIORITY_EXPONENT),
        remover=reverb.selectors.Fifo(),
        max_size=capacity,
        rate_limiter=reverb.rate_limiters.MinSize(1),
    )
    with tempfile.TemporaryDirectory() as unused:
        server = reverb.Server([table], checkpointer=reverb.checkpointers.DefaultCheckpointer(unused))
    parent.send(server.port)
    multiprocessing.parent_process().join()


@contextlib.contextmanager
def server_process(capacity: int) -> Iterator[tuple[str, int]]:
    """Yield the server's address and process id."""
    context = multiprocessing.get_context("fork")  # spares a second import of TensorFlow
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=serve, args=(capacity, sender))
    process.start()
    try:
        if not receiver.poll(TIMEOUT_S):
            raise TimeoutError(f"the Reverb server did not start within {TIMEOUT_S} s")
        yield f"127.0.0.1:{receiver.recv()}", process.pid
    finally:
        process.kill()
        process.join()


class ReverbReplay:
    def __init__(self, address: str) -> None:
        self._client = reverb.Client(address)
        self._client.server_info(timeout=TIMEOUT_S)
        self._dataset = (
            reverb.TrajectoryDataset(
                address,
                TABLE,
                dtypes=(tf.uint8, tf.float32),
                shapes=(tf.TensorShape([workload.WINDOW, *workload.FRAME_SHAPE]), tf.TensorShape([3])),
                max_in_flight_samples_per_worker=2 * workload.BATCH_SIZE,
                num_workers_per_iterator=1,
            )
            .batch(workload.BATCH_SIZE, drop_remainder=True)
            .prefetch(2)
        )
        self._batches = None

    def insert(self, episodes: list[workload.Episode]) -> None:
        keep_alive = max(CHUNK_LENGTH, workload.WINDOW)
        with self._client.trajectory_writer(keep_alive) as writer:
            for column in (0, 1):
                writer.configure((column,), num_keep_alive_refs=keep_alive, max_chunk_length=CHUNK_LENGTH)
            for frames, scalars in episodes:
                for frame in frames[: workload.WINDOW - 1]:
                    writer.append((frame, scalars[0]))
                frame_history, scalar_history = writer.history
                for step in zip(frames[workload.WINDOW - 1 :], scalars, strict=True):
                    writer.append(step)
                    writer.create_item(TABLE, 1.0, (frame_history[-workload.WINDOW :], scalar_history[-1]))
                writer.end_episode(timeout_ms=TIMEOUT_S * 1000)

    def sample(self) -> workload.Batch:
        if self._batches is None:  # any earlier, and prefetching would compete with the inserts
            self._batches = self._dataset.as_numpy_iterator()
        info, (windows, scalars) = next(self._batches)
        return workload.Batch.from_windows(info.key, windows, scalars)

    def update(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        self._client.mutate_priorities(TABLE, dict(zip(keys.tolist(), priorities.tolist(), strict=True)))


def main() -> None:
    args = workload.parse_arguments(__doc__)
    refuse_default_route("Reverb's server listens on all interfaces without authentication")
    with server_process(args.capacity) as (address, pid):
        episodes = workload.load_episodes(args.frames, args.capacity)
        figures = workload.measure(lambda: ReverbReplay(address), episodes, storing_pid=pid, seconds=args.seconds)
    report("dm-reverb", figures)


if __name__ == "__main__":
    main()
