"""What monitoring costs, and how a long run opens: python -m benchmarks.monitoring cost|long

`cost` times the monitor inside a real --local run, where all its work is taken from training, with a page and a
scraper attached. Two runs compared instead would differ by more than that from noise alone.
"""

import argparse
import contextlib
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from qfleet import preparing
from qfleet.monitoring.monitor import Monitor
from qfleet.monitoring.server import Server
from qfleet.storage.rundir import RunDir
from qfleet.supervision.session import Launch, supervise
from qfleet.supervision.supervisor import Supervisor
from tests.monitoring.generated_runs import GeneratedRun, five_days

PAGE_EVERY_S = 2.0


@contextlib.contextmanager
def timed(owner: type, method: str, clock: Callable[[], float], spent: list[float]) -> Iterator[None]:
    original = getattr(owner, method)

    def wrapper(*arguments: Any, **options: Any) -> Any:
        started = clock()
        try:
            return original(*arguments, **options)
        finally:
            spent.append(clock() - started)

    with mock.patch.object(owner, method, wrapper):
        yield


def watch(run: RunDir, done: threading.Event) -> None:
    """Asks what an open page asks, and scrapes as often."""
    fetch, offset = urllib.request.build_opener(urllib.request.ProxyHandler({})).open, 0
    while not done.wait(PAGE_EVERY_S):
        if url := run.read_status()["dashboard_url"]:
            with contextlib.suppress(OSError):
                fetch(f"{url}api/runs").read()
                offset += len(fetch(f"{url}api/rows?run=0&offset={offset}").read())
                fetch(f"{url}metrics").read()


def cost(folder: Path, seconds: float) -> dict[str, float]:
    launch = Launch(time.time(), local=True, show=True)
    run = preparing.new_run("cartpole", {"stop.seconds": seconds, "stop.eval_return": None}, folder / "real", launch)
    spent: dict[str, list[float]] = defaultdict(list)
    threading.Thread(target=watch, args=(run, done := threading.Event()), daemon=True).start()
    with (
        timed(Monitor, "__init__", time.perf_counter, spent["start"]),
        timed(Monitor, "observe", time.perf_counter, spent["observe"]),
        timed(Supervisor, "census", time.perf_counter, spent["observe"]),
        timed(Supervisor, "run", time.perf_counter, spent["run"]),
        timed(Server, "finish_request", time.thread_time, spent["serve"]),
    ):
        supervise(run, launch)
    done.set()
    with timed(Monitor, "observe", time.perf_counter, spent["large"]):
        GeneratedRun(folder / "large", actors=360, shards=8, hosts=12).run(30)
    return {
        "start_ms": 1000 * sum(spent["start"]),
        "observing_percent": 100 * sum(spent["observe"]) / sum(spent["run"]),
        "serving_percent": 100 * sum(spent["serve"]) / sum(spent["run"]),
        "ms_per_s_with_360_actors": 1000 * statistics.median(spent["large"]),
    }


def long(folder: Path) -> dict[str, float]:
    from playwright.sync_api import sync_playwright

    run, opened = five_days(folder / "five-days"), []
    command = [sys.executable, "-m", "qfleet", "dashboard", str(run.path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as driver:
        try:
            assert server.stdout
            (url,) = re.findall(r"http\S+", server.stdout.readline())
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            for _ in range(5):
                page, started = browser.new_page(), time.perf_counter()
                page.goto(url)
                page.wait_for_selector("html[data-ready]")
                page.evaluate("new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)))")
                opened.append(time.perf_counter() - started)
                page.close()
        finally:
            server.terminate()
    return {
        "rows": run.metrics_file.read_bytes().count(b"\n"),
        "metrics_mb": run.metrics_file.stat().st_size / 1e6,
        "tensorboard_mb": sum(file.stat().st_size for file in (run.path / "tensorboard").iterdir()) / 1e6,
        "median_open_s": statistics.median(opened),
        "slowest_open_s": max(opened),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cost", "long"])
    parser.add_argument("--seconds", type=float, default=30, help="the length of the run that `cost` times")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        figures = cost(Path(folder), options.seconds) if options.what == "cost" else long(Path(folder))
    print(json.dumps({name: round(value, 2) for name, value in figures.items()}))


if __name__ == "__main__":
    main()
