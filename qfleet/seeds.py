"""A set of runs that differ only in their seed: one folder, with a run directory for each."""

import os
import re
from pathlib import Path

from qfleet.storage.rundir import RunDir
from qfleet_core.errors import UsageError
from qfleet_core.paths import user_path

MAX_SEEDS = 1000


def parse(text: str) -> list[int]:
    """`0-4`, `1,5,9`, or a mixture."""
    seeds: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,18})(?:-(\d{1,18}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span or len(seeds) + len(span) > MAX_SEEDS:
            raise UsageError(
                f"--seeds is {text!r}; expected a range such as 0-4 or a list such as 1,5,9, up to {MAX_SEEDS}"
            )
        seeds += span
    return seeds


def run_of(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}"


def runs_in(path: str | os.PathLike[str]) -> list[Path]:
    """The runs of a set, by seed. Any other path stands for itself."""
    folder = user_path(path)
    runs = [] if RunDir(folder).holds_run() else [run for run in folder.glob("seed-*") if RunDir(run).holds_run()]
    return sorted(runs, key=lambda run: (len(run.name), run.name)) or [folder]
