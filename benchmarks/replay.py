"""Prioritized replay of recorded Atari play: qfleet beside Reverb and cpprb. Prints Markdown tables."""

import argparse

from benchmarks import compare
from benchmarks.recordings import GAMES, recording

PEERS = {"Reverb": "reverb_replay", "cpprb": "cpprb_replay"}
RATES = {
    "version": "version",
    "samples_per_s": "samples/s",
    "inserts_per_s": "inserts/s",
    "bytes_per_step": "memory, bytes/step",
}
COSTS = {
    "encode_us_per_step": "writer encoding, µs/step",
    "shard_us_per_step": "shard, µs/step",
    "wire_bytes_per_step": "wire, bytes/step",
    "shard_us_per_sample": "shard, µs/sample",
    "wire_bytes_per_sample": "wire, bytes/sample",
    "samples_per_reader_cpu_s": "decoded samples/s per reader core",
    "empty_shard_mb": "empty shard, MB",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="+", choices=GAMES, default=list(GAMES))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS), help="none: qfleet alone")
    parser.add_argument("--runs", type=int, default=3, help="runs of each system; the median is shown")
    parser.add_argument("--seconds", type=float, default=3.0, help="time spent sampling in each run")
    parser.add_argument("--capacity", type=int, default=100_000, help="steps inserted and held")
    args = parser.parse_args()
    costs = {}
    for game in args.games:
        options = {"frames": recording(game), "seconds": args.seconds, "capacity": args.capacity}
        contenders = {"qfleet": compare.module("benchmarks.peers.own_replay", **options)}
        contenders |= {name: compare.peer(PEERS[name], **options) for name in args.peers}
        rows = compare.alternate(contenders, args.runs)
        costs[game] = rows["qfleet"]
        print(compare.table(rows, RATES, game), end="\n\n", flush=True)
    print(compare.table(costs, COSTS, "qfleet"))


if __name__ == "__main__":
    main()
