"""What this process is allowed to use."""

import ctypes
import gc
import importlib
import math
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
PROCESS_BYTES = {"torch": 360 << 20, "plain": 120 << 20}
"""About what one more process costs, with and without torch."""


def cores() -> int:
    """Cores left by the affinity mask and the cgroup's quota, which in a container is not the host's count."""
    limits = [float(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)]
    for words in (
        _cgroup_values("cpu", "cpu.max"),
        _cgroup_values("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ):
        limits += [int(quota) / int(period) for quota, period in words if quota.isdigit()]
    return max(1, math.floor(min(limits)))


def memory_bytes() -> int:
    words = [*_cgroup_values("memory", "memory.max"), *_cgroup_values("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(int(limit) for (limit,) in words if limit.isdigit())])


def _cgroup_values(controller: str, *names: str) -> Iterator[list[str]]:
    """The words of these files, in this process's cgroup (version 1 or 2) and each one above it."""
    lines = CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for directory in (CGROUP_ROOT / controllers / part for part in (group, *group.parents)):
                if all((directory / name).exists() for name in names):
                    yield " ".join((directory / name).read_text() for name in names).split()


def keep_freed_memory() -> None:
    """Stop glibc from returning large buffers to the kernel, only to fault them in again on the next step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 1 << 28)
        libc.mallopt(trim_threshold, 1 << 29)
        libc.mallopt(top_pad, 1 << 26)


def import_torch() -> None:
    """For a process of qfleet's own, before anything else imports torch."""
    if "torch" not in sys.modules:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # threads that spin for longer starve each other on busy cores
        gc.disable()  # the import makes no garbage, and looking for some is a fifth of its time
        importlib.import_module("torch")
        gc.freeze()
        gc.enable()
