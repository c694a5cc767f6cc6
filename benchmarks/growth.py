"""Replay at scale, on loopback: hundreds of writers on real shards, and sampling from a large shard.

Prints Markdown tables. Exits with status 1 on a stall, a starved writer, a lost or doubled block, or when the
large shard is more than a quarter slower than the small one.
"""

import argparse
import itertools
import multiprocessing
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from benchmarks import compare
from benchmarks.peers import replay_workload as workload
from benchmarks.peers.harness import resident_bytes
from benchmarks.peers.own_replay import SPEC, TIMEOUT_S, OwnReplay, ShardProcess, blocks, load_compiled_code
from benchmarks.recordings import GAMES, recording
from qfleet_core.machine import keep_freed_memory
from qfleet_core.meter import Meter
from qfleet_replay.access import Access
from qfleet_replay.blocks import Block
from qfleet_replay.calls import NotYet, PriorityUpdate
from qfleet_replay.client import Client, Connections
from qfleet_replay.writer import Writer

WRITERS_PER_PROCESS = 90  # each has its own connection to every shard, and open files are often limited to 1,024
CROWD_VECTOR_STEPS = 16
CROWD_CAPACITY = 50_000_000  # never reached, so that every block can be found again
START_UP_S = 1.0
STALL_S = 2.0
STARVED_SHARE = 0.25
SIZES = (200_000, 2_000_000)
SLOWEST_LARGE_SHARE = 0.75

CROWD = {
    "blocks": "blocks stored",
    "lost": "lost",
    "doubled": "doubled",
    "fewest_blocks": "fewest from one writer",
    "most_blocks": "most",
    "longest_writer_wait_s": "longest writer wait, s",
    "longest_reader_wait_s": "longest reader wait, s",
    "refusals_per_block": "refusals per block",
    "samples_per_s": "samples/s",
    "samples_per_insert": "samples per insert",
}


@dataclass(frozen=True)
class Plan:
    addresses: list[str]
    access: Access
    recorded: list[Block]
    start: float
    end: float


def write(plan: Plan, number: int) -> list[float]:
    """Offer blocks, marked with writer and sequence, as fast as they go. Returns when each was stored."""
    writer, connections, stored = Writer(number, Meter()), Connections(plan.access), []
    connections.follow(plan.addresses)
    wait_s = max(plan.start - time.monotonic(), 0)
    while time.monotonic() + wait_s < plan.end:
        time.sleep(wait_s)
        block = plan.recorded[(number + len(stored)) % len(plan.recorded)]
        marks = np.full((len(block), 3), (number, len(stored), 0), np.float32)
        if not (wait_s := writer.offer(replace(block, columns={"scalars": marks}), connections.clients)):
            stored.append(time.monotonic())
    connections.follow([])
    return stored


def write_together(plan: Plan, numbers: range) -> list[list[float]]:
    with ThreadPoolExecutor(len(numbers)) as threads:
        return list(threads.map(partial(write, plan), numbers))


def read(plan: Plan, client: Client) -> list[float]:
    """Sample, decode and update as a learner does. Returns when each batch was ready."""
    rng, out, ready = np.random.default_rng(0), None, []
    updates: list[PriorityUpdate] = []
    while time.monotonic() < plan.end:
        sample, updates = client.sample(workload.BATCH_SIZE, updates=updates), []
        if isinstance(sample, NotYet):
            time.sleep(sample.retry_after_s)
        else:
            out, updates = (
                sample.block.decode(SPEC, out),
                [sample.update(rng.uniform(0.1, 2.0, len(sample.ids)))],
            )
            ready.append(time.monotonic())
    return ready


def marks_held(client: Client) -> Iterator[tuple[int, int]]:
    dumped = client.dump(0)
    while dumped.block:
        number, sequence, _ = dumped.block.columns["scalars"][0]
        yield int(number), int(sequence)
        dumped = client.dump(dumped.next_id)


def started_processes(count: int) -> ProcessPoolExecutor:
    """A pool whose processes have all finished their imports."""
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(count, context, context.Barrier(count).wait, (TIMEOUT_S,))
    list(pool.map(abs, range(count)))
    return pool


def crowd(episodes: list[workload.Episode], args: argparse.Namespace) -> compare.Figures:
    access, recorded = Access.generate(), list(itertools.islice(blocks(episodes, CROWD_VECTOR_STEPS), 32))
    settings = {"capacity": CROWD_CAPACITY, "min_size": 2048, "samples_per_insert": args.samples_per_insert}
    groups = [range(args.writers)[i : i + WRITERS_PER_PROCESS] for i in range(0, args.writers, WRITERS_PER_PROCESS)]
    with ExitStack() as stack:
        addresses = [stack.enter_context(ShardProcess(access, **settings)).address for _ in range(args.shards)]
        clients = [stack.enter_context(Client(address, access)) for address in addresses]
        processes = stack.enter_context(started_processes(len(groups)))
        start = time.monotonic() + START_UP_S
        plan = Plan(addresses, access, recorded, start, start + args.seconds)
        writing = processes.map(partial(write_together, plan), groups)
        reading = stack.enter_context(ThreadPoolExecutor(len(clients))).map(partial(read, plan), clients)
        stored, ready = list(itertools.chain(*writing)), sorted(itertools.chain(*reading))
        held = Counter(mark for client in clients for mark in marks_held(client))
        counters: Counter[str] = Counter()
        for client in clients:
            counters.update(client.stats().counters)
    sent = Counter((number, sequence) for number, times in enumerate(stored) for sequence in range(len(times)))
    return {
        "blocks": held.total(),
        "lost": (sent - held).total(),
        "doubled": (held - sent).total(),
        "fewest_blocks": min(map(len, stored)),
        "most_blocks": max(map(len, stored)),
        "longest_writer_wait_s": max(np.diff([start, *times, plan.end]).max() for times in stored),
        "longest_reader_wait_s": np.diff([start, *ready, plan.end]).max(),
        "refusals_per_block": counters["refused_inserts"] / counters["inserted_blocks"],
        "samples_per_s": counters["sampled"] / args.seconds,
        "samples_per_insert": counters["sampled"] / counters["inserted_steps"],
    }


def sizes(episodes: list[workload.Episode], runs: int) -> dict[str, compare.Figures]:
    def rate(replay: OwnReplay, bytes_per_step: float) -> compare.Figures:
        return {"samples_per_s": workload.samples_per_s(replay, 2.0), "bytes_per_step": bytes_per_step}

    access, recorded, contenders = Access.generate(), list(blocks(episodes)), {}
    with ExitStack() as stack:
        for size in SIZES:
            shard = stack.enter_context(ShardProcess(access, capacity=size))
            client, empty_bytes = (
                stack.enter_context(Client(shard.address, access)),
                resident_bytes(shard.pid),
            )
            for sequence in range(size // min(map(len, recorded[:-1])) + 1):
                client.insert(recorded[sequence % (len(recorded) - 1)], "filler", sequence)
            growth = (resident_bytes(shard.pid) - empty_bytes) / client.stats().gauges["size"]
            contenders[f"{size:,} steps"] = partial(rate, OwnReplay(client), growth)
        return compare.alternate(contenders, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", choices=GAMES, default="MsPacman")
    parser.add_argument("--writers", type=int, default=360)
    parser.add_argument("--shards", type=int, default=4)
    parser.add_argument("--samples-per-insert", type=float, default=1.0)
    parser.add_argument("--seconds", type=float, default=30.0, help="time that the writers run")
    parser.add_argument("--runs", type=int, default=3, help="sampling runs at each size; the median is shown")
    args = parser.parse_args()
    episodes = workload.load_episodes(recording(args.game), 100_000)
    keep_freed_memory()
    load_compiled_code()

    figures = crowd(episodes, args)
    print(
        compare.table({f"{args.writers} writers, {args.shards} shards": figures}, CROWD, args.game),
        end="\n\n",
    )
    rows = sizes(episodes, args.runs)
    print(compare.table(rows, {"samples_per_s": "samples/s", "bytes_per_step": "memory, bytes/step"}, args.game))

    small, large = (row["samples_per_s"] for row in rows.values())
    faults = {
        "the reader stalled": figures["longest_reader_wait_s"] > STALL_S,
        "a writer starved": figures["fewest_blocks"] < STARVED_SHARE * figures["blocks"] / args.writers,
        "blocks were lost or doubled": figures["lost"] or figures["doubled"],
        "the large shard is slow": large < SLOWEST_LARGE_SHARE * small,
    }
    if any(faults.values()):
        sys.exit("; ".join(fault for fault, found in faults.items() if found))


if __name__ == "__main__":
    main()
