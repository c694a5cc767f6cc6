"""Trains on Atari with replay full, and reports whether each process's memory stays flat."""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

import qfleet
from benchmarks import compare

SAMPLE_EVERY_S = 2.0
FULL = 0.95
STORE = "object store"
FLAT_SHARE, FLAT_MB = 0.05, 10
COLUMNS = {"first": "first quarter, MB", "third": "third", "last": "last", "peak": "peak", "growth": "growth, %"}


def processes(status: qfleet.Status) -> dict[str, int]:
    """Roles, the supervisor, and Ray's own processes, of which the raylet holds the object store."""
    roles = filter(None, [*status.actors, *status.shards, status.learner, status.details["evaluator"]])
    ray = psutil.Process(status.supervisor["pid"]).children()
    own = {process.name(): process.pid for process in ray if process.name() in ("raylet", "gcs_server")}
    return {role["name"]: role["pid"] for role in roles} | {"supervisor": status.supervisor["pid"]} | own


def own_megabytes(pid: int) -> float:
    """Without libraries and the object store, whose pages count for a process once it has read them."""
    memory = psutil.Process(pid).memory_info()
    return (memory.rss - memory.shared) / 1e6


def store_megabytes(raylet: int) -> float:
    """The pages of Ray's object store that have ever been written."""
    files = [file for file in Path(f"/proc/{raylet}/fd").iterdir() if "plasma" in os.path.realpath(file)]
    return sum(512 * file.stat().st_blocks for file in files) / 1e6


def watch(run: qfleet.Run, seconds: float) -> dict[str, list[float]]:
    """Megabytes of each process, from the moment that replay is full and has been trained on."""
    series, deadline = defaultdict[str, list[float]](list), float("inf")
    while time.monotonic() < deadline:
        time.sleep(SAMPLE_EVERY_S)
        if not (status := run.status()).live:
            sys.exit(f"the run is {status.state}: {status.reason}")
        if series or ((status.details["replay_fill"] or 0) >= FULL and status.samples):
            deadline = min(deadline, time.monotonic() + seconds)
            pids = processes(status)
            series[STORE].append(store_megabytes(pids["raylet"]))
            for name, pid in pids.items():
                with contextlib.suppress(psutil.NoSuchProcess):
                    series[name].append(own_megabytes(pid))
    return series


def summary(megabytes: list[float]) -> dict[str, float]:
    quarter = max(1, len(megabytes) // 4)
    parts = {"first": megabytes[:quarter], "third": megabytes[-2 * quarter :][:quarter], "last": megabytes[-quarter:]}
    medians = {name: statistics.median(part) for name, part in parts.items()}
    return medians | {"peak": max(megabytes), "growth": 100 * (medians["last"] / medians["first"] - 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="time to watch, once replay is full")
    parser.add_argument("--preset", default="pong")
    parser.add_argument("--capacity", type=int, default=50_000, help="env steps in replay")
    args = parser.parse_args()
    overrides = {"replay.capacity": args.capacity, "stop.eval_return": None, "stop.env_steps": None}
    with (
        tempfile.TemporaryDirectory(prefix="qfleet-benchmark-") as folder,
        qfleet.start(args.preset, run_dir=folder, overrides=overrides) as run,
    ):
        rows = {name: summary(megabytes) for name, megabytes in watch(run, 60 * args.minutes).items()}
        status = run.status()
    print(compare.table(rows, COLUMNS, "process"))
    restarts = int(sum(count for name, count in status.details["totals"].items() if name.endswith(".restarts")))
    print(
        f"\n{status.seconds:.0f} s, {status.env_steps} env steps, {status.learner_steps} updates, {restarts} restarts"
    )
    # The store's figure is a high-water mark, which takes some tens of checkpoints to reach.
    before = {name: row["third" if name == STORE else "first"] for name, row in rows.items()}
    grown = [name for name, old in before.items() if rows[name]["last"] - old > max(FLAT_MB, FLAT_SHARE * old)]
    if grown:
        sys.exit(f"FAILED: {', '.join(grown)} grew by more than {FLAT_SHARE:.0%} and {FLAT_MB} MB")
    if restarts:
        sys.exit("FAILED: a restart would hide a leak")


if __name__ == "__main__":
    main()
