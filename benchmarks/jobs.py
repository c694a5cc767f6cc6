"""Runs of the real `qfleet` command, and what can be read from them."""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.compare import HERE, Figures

QFLEET = [sys.executable, "-P", "-m", "qfleet"]


def qfleet(*arguments: object) -> str:
    done = subprocess.run([*QFLEET, *map(str, arguments)], capture_output=True, text=True, cwd=HERE.parent)
    if done.returncode:
        raise RuntimeError(f"qfleet {' '.join(map(str, arguments))} failed:\n{done.stderr[-4000:]}")
    return done.stdout


def timed(*arguments: object) -> float:
    started = time.perf_counter()
    qfleet(*arguments)
    return time.perf_counter() - started


def arguments(overrides: Mapping[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value)}" for key, value in overrides.items()]


@contextmanager
def trained(preset: str, overrides: Mapping[str, Any], *flags: str) -> Iterator[tuple[Path, float]]:
    """A run that has ended, and the seconds from its command's start to its command's end."""
    with tempfile.TemporaryDirectory(prefix="qfleet-benchmark-") as folder:
        started = time.perf_counter()
        qfleet("train", preset, *arguments(overrides), "--run-dir", f"{folder}/run", *flags)
        yield Path(folder, "run"), time.perf_counter() - started


def status(run: Path) -> dict[str, Any]:
    return json.loads((run / "status.json").read_text())


def rows(run: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def score(run: Path, episodes: int) -> float:
    return json.loads(qfleet("eval", run, "--episodes", episodes, "--json"))["mean_return"]


def steady_rates(preset: str, overrides: Mapping[str, Any], *, seconds: float, settle_s: float = 3.0) -> Figures:
    """Rates over `seconds`, from `settle_s` after the first update, so that warm-up steps are left out."""
    with tempfile.TemporaryDirectory(prefix="qfleet-benchmark-") as folder:
        run = Path(folder, "run")
        command = [*QFLEET, "train", preset, *arguments(overrides), "--run-dir", str(run)]
        started = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                _await(process, lambda: (run / "status.json").exists() and status(run)["learner_steps"] > 0)
                first_update_s = time.perf_counter() - started
                time.sleep(settle_s)
                first = _next_status(process, run)
                time.sleep(seconds)
                last = _next_status(process, run)
            finally:
                process.terminate()
                process.communicate()
    elapsed_s = last["seconds"] - first["seconds"]
    rates = {f"{name}_per_s": (last[name] - first[name]) / elapsed_s for name in ("env_steps", "samples")}
    return rates | {"first_update_s": first_update_s}


def _next_status(process: subprocess.Popen[str], run: Path) -> dict[str, Any]:
    before = status(run)["seconds"]
    _await(process, lambda: status(run)["seconds"] > before)
    return status(run)


def _await(process: subprocess.Popen[str], condition: Any, timeout_s: float = 240) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            process.terminate()
            raise RuntimeError(f"the run ended or stalled:\n{process.communicate()[1][-4000:]}")
        time.sleep(0.1)
