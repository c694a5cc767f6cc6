"""qfleet's replay on the peers' workload: one shard in another process, reached over gRPC.

Prints one JSON line: the peers' figures, and what a step and a sample cost in CPU time and on the wire.
"""

import multiprocessing
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, Self

import numpy as np

from benchmarks.peers import replay_workload as workload
from benchmarks.peers.harness import repeat_for, report, resident_bytes
from qfleet_core import machine
from qfleet_core.specs import Arrays, Field, ReplaySpec
from qfleet_replay import replay_pb2 as pb
from qfleet_replay import wire
from qfleet_replay.access import Access
from qfleet_replay.blocks import Block
from qfleet_replay.calls import PriorityUpdate, Sample
from qfleet_replay.client import Client
from qfleet_replay.server import Server
from qfleet_replay.shard import Shard

SPEC = ReplaySpec(
    pools={"screen": Field("uint8", (workload.STACK, *workload.FRAME_SHAPE), workload.STACK)},
    columns={"scalars": Field("float32", (3,))},
)
BLOCK_ENVS = 16
BLOCK_VECTOR_STEPS = 64
PREFETCH = 2
TIMEOUT_S = 60


def blocks(episodes: list[workload.Episode], vector_steps: int = BLOCK_VECTOR_STEPS) -> Iterator[Block]:
    """Blocks as an actor makes them: a run of steps from each env, at unrelated points of play."""
    overlap = workload.WINDOW - 1
    runs = [
        workload.Episode(frames[start : start + vector_steps + overlap], scalars[start : start + vector_steps])
        for frames, scalars in episodes
        for start in range(0, len(scalars), vector_steps)
    ]
    order = np.random.default_rng(0).permutation(len(runs))
    buffer = np.empty((BLOCK_ENVS * (vector_steps + overlap), *workload.FRAME_SHAPE), np.uint8)
    for start in range(0, len(runs), BLOCK_ENVS):
        frames, scalars = zip(*(runs[i] for i in order[start : start + BLOCK_ENVS]), strict=True)
        envs = np.repeat(np.arange(len(scalars)), list(map(len, scalars)))
        oldest = np.arange(len(envs)) + envs * overlap
        yield Block.encode(
            {"screen": np.concatenate(frames, out=buffer[: sum(map(len, frames))])},
            {"screen": oldest[:, None] + [workload.STACK - 1, overlap]},
            {"scalars": np.concatenate(scalars)},
            np.ones(len(envs)),
        )


def load_compiled_code() -> None:
    """Pay now what a process pays once, so that it is not charged to the steps stored."""
    frames = np.zeros((workload.WINDOW, *workload.FRAME_SHAPE), np.uint8)
    shard = Shard(SPEC, capacity=1)
    shard.insert(next(blocks([workload.Episode(frames, np.zeros((1, 3), np.float32))], 1)), "warm-up", 0)
    shard.sample(1)


def _serve(parent: Connection, access: Access, settings: dict[str, Any]) -> None:
    load_compiled_code()
    machine.keep_freed_memory()
    with Server(Shard(SPEC, **settings), access) as server:
        parent.send(server.address)
        while parent.recv():
            parent.send(time.process_time())


class ShardProcess:
    def __init__(self, access: Access, **settings: Any) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, access, settings), daemon=True)
        self._process.start()
        theirs.close()
        self.address: str = self._answer()
        self.pid = self._process.pid or 0

    def cpu_s(self) -> float:
        self._pipe.send(True)
        return self._answer()

    def _answer(self) -> Any:
        if not self._pipe.poll(TIMEOUT_S):
            raise TimeoutError(f"the shard did not answer within {TIMEOUT_S} s")
        return self._pipe.recv()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._process.join()


class OwnReplay:
    """Reads ahead on threads, as Reverb's dataset does. Priorities ride on the next request for a sample."""

    def __init__(self, client: Client) -> None:
        self._client, self._threads = client, ThreadPoolExecutor(PREFETCH)
        self._ahead: deque[Future[tuple[Sample, Arrays]]] = deque()
        self._updates: list[PriorityUpdate] = []
        self._lent: Arrays | None = None

    def insert(self, episodes: list[workload.Episode]) -> None:
        sending = None
        for sequence, block in enumerate(blocks(episodes)):
            if sending:
                sending.result()
            sending = self._threads.submit(self._client.insert, block, "benchmark", sequence)
        if sending:
            sending.result()

    def _fetch(self, updates: list[PriorityUpdate], out: Arrays | None) -> tuple[Sample, Arrays]:
        sample = draw(self._client, updates)
        return sample, sample.block.decode(SPEC, out)

    def sample(self) -> workload.Batch:
        while len(self._ahead) < PREFETCH:
            self._ahead.append(self._threads.submit(self._fetch, self._updates, self._lent))
            self._updates, self._lent = [], None
        sample, items = self._ahead.popleft().result()
        self._incarnation, self._lent = sample.incarnation, items
        return workload.Batch(
            sample.ids, items["observation:screen"], items["next_observation:screen"], items["scalars"]
        )

    def update(self, keys: np.ndarray, priorities: np.ndarray) -> None:
        self._updates.append(PriorityUpdate(self._incarnation, keys, priorities))


def draw(client: Client, updates: list[PriorityUpdate]) -> Sample:
    sample = client.sample(workload.BATCH_SIZE, updates=updates)
    if not isinstance(sample, Sample):
        raise RuntimeError("the shard has nothing to sample")
    return sample


def _wire_bytes(block: Block) -> int:
    message = pb.Block()
    wire.put_block(message, block)
    return message.ByteSize()


def insert_costs(shard: ShardProcess, client: Client, episodes: list[workload.Episode]) -> dict[str, float]:
    """Into a full shard, so eviction is included."""
    start_s = time.process_time()
    encoded = list(blocks(episodes))
    encode_s, steps = time.process_time() - start_s, sum(map(len, encoded))
    start_s = shard.cpu_s()
    for sequence, block in enumerate(encoded):
        client.insert(block, "costs", sequence)
    return {
        "encode_us_per_step": encode_s / steps * 1e6,
        "shard_us_per_step": (shard.cpu_s() - start_s) / steps * 1e6,
        "wire_bytes_per_step": sum(map(_wire_bytes, encoded)) / steps,
    }


def sample_costs(shard: ShardProcess, client: Client, seconds: float) -> dict[str, float]:
    """One call at a time. The reader's CPU time covers gRPC, decoding and priority updates."""
    sample, rng = draw(client, []), np.random.default_rng(0)
    out = sample.block.decode(SPEC)

    def learn() -> None:
        nonlocal sample
        sample = draw(client, [sample.update(rng.uniform(0.1, 2.0, workload.BATCH_SIZE))])
        sample.block.decode(SPEC, out)

    shard_s, reader_s = shard.cpu_s(), time.process_time()
    samples = repeat_for(seconds, learn)[0] * workload.BATCH_SIZE
    return {
        "samples_per_reader_cpu_s": samples / (time.process_time() - reader_s),
        "shard_us_per_sample": (shard.cpu_s() - shard_s) / samples * 1e6,
        "wire_bytes_per_sample": (_wire_bytes(sample.block) + sample.ids.nbytes) / workload.BATCH_SIZE,
    }


def main() -> None:
    args = workload.parse_arguments(__doc__)
    episodes, access = workload.load_episodes(args.frames, args.capacity), Access.generate()
    load_compiled_code()
    with ShardProcess(access, capacity=args.capacity, priority_exponent=workload.PRIORITY_EXPONENT) as shard:
        figures = {"empty_shard_mb": resident_bytes(shard.pid) / 1e6}
        with Client(shard.address, access) as client:
            figures |= workload.measure(
                lambda: OwnReplay(client), episodes, storing_pid=shard.pid, seconds=args.seconds
            )
            figures |= sample_costs(shard, client, args.seconds / 2) | insert_costs(shard, client, episodes)
    report("qfleet", figures)


if __name__ == "__main__":
    main()
