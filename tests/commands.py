"""Running qfleet as a user does."""

import json
import subprocess
import sys
import time
from pathlib import Path

QFLEET = [sys.executable, "-P", "-m", "qfleet"]


def qfleet(*arguments, expect=0, **options):
    done = subprocess.run([*QFLEET, *map(str, arguments)], capture_output=True, text=True, timeout=220, **options)
    assert done.returncode == expect, done.stdout + done.stderr
    return done


def poll(probe, timeout_s=90):
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + timeout_s
    while not (value := probe()):
        assert time.monotonic() < deadline, f"{probe} was still false after {timeout_s} s"
        time.sleep(0.05)
    return value


def metrics(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]
