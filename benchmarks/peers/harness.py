"""What the peer scripts share: timing, reporting and the state of the process. Linux only."""

import ctypes
import json
import os
import sys
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

CORES = len(os.sched_getaffinity(0))

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def repeat_for(seconds: float, work: Callable[[], object]) -> tuple[int, float]:
    """Call `work` until `seconds` have passed; return the number of calls and the time they took."""
    calls, start = 0, time.perf_counter()
    while True:
        work()
        calls += 1
        if (elapsed_s := time.perf_counter() - start) >= seconds:
            return calls, elapsed_s


def report(distribution: str, figures: dict[str, float]) -> None:
    rounded = {name: round(value, 2) for name, value in figures.items()}
    print(json.dumps({**rounded, "version": metadata.version(distribution)}), flush=True)


def resident_bytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def keep_freed_memory() -> None:
    """Have glibc reuse batch-sized buffers, which it would otherwise unmap and fault in at every step."""
    libc = ctypes.CDLL(None)
    for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
        libc.mallopt(parameter, 1 << 30)


def _table(name: str) -> list[list[str]]:
    path = Path("/proc/net") / name
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def refuse_default_route(reason: str) -> None:
    """Exit unless this process is cut off from other hosts."""
    interfaces = {row[0] for row in _table("route") if row[7] == "00000000"}
    # Every namespace has an IPv6 default entry on lo, which rejects all traffic.
    interfaces |= {row[-1] for row in _table("ipv6_route") if row[1] == "00" and row[-1] != "lo"}
    if interfaces:
        sys.exit(
            f"found a default route through {', '.join(sorted(interfaces))}, and {reason}; run this as: "
            "unshare --net sh -c 'ip link set lo up && exec \"$@\"' sh COMMAND..."
        )
