"""Runs qfleet and its peers side by side.

A contender is a function that makes one run and returns its figures:

    rows = alternate({"qfleet": train_once, "SB3": peer("sb3_dqn", env="ALE/Pong-v5", samples_per_insert=8)})
    print(table(rows, {"env_steps_per_s": "steps/s"}))
"""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).parent
RUN_TIMEOUT_S = 600
INSTALL_TIMEOUT_S = 1800

Figures = dict[str, Any]
Contender = Callable[[], Figures]


class Peer(NamedTuple):
    venv: str
    isolated: bool


REQUIREMENTS = {"peers": "requirements.txt", "replay": "requirements-replay.txt"}
# Ray queries cloud metadata addresses, and Reverb listens on every interface, so neither gets a network.
PEERS = {
    "cpprb_replay": Peer("replay", isolated=False),
    "reverb_replay": Peer("replay", isolated=True),
    "rllib_dqn": Peer("peers", isolated=True),
    "sb3_dqn": Peer("peers", isolated=False),
    "sb3_zoo": Peer("peers", isolated=False),
}


def peer(script: str, **options: object) -> Contender:
    """A script of benchmarks/peers, installed now if need be. `batch_size=256` becomes `--batch-size=256`."""
    venv, isolated = PEERS[script]
    prefix = _without_network() if isolated else []
    return partial(_run, [*prefix, _python(venv), "-m", f"benchmarks.peers.{script}", *_flags(options)])


def module(name: str, **options: object) -> Contender:
    """A module that prints one JSON line, run in a fresh process of this interpreter."""
    return partial(_run, [sys.executable, "-m", name, *_flags(options)])


def alternate(contenders: Mapping[str, Contender], runs: int = 3) -> dict[str, Figures]:
    """Each contender's medians. They take turns, so that a slow spell of the machine falls on all alike."""
    results: dict[str, list[Figures]] = {name: [] for name in contenders}
    for run in range(1, runs + 1):
        for name, contender in contenders.items():
            results[name].append(contender())
            print(f"{name}, run {run} of {runs}: {results[name][-1]}", file=sys.stderr, flush=True)
    return {name: {key: _median([f[key] for f in runs]) for key in runs[0]} for name, runs in results.items()}


def table(rows: Mapping[str, Figures], columns: Mapping[str, str], corner: str = "") -> str:
    """Markdown. `columns` maps a figure's name to its heading."""
    lines = [[corner, *columns.values()], ["---", *["---:"] * len(columns)]]
    lines += [[name, *(_cell(figures.get(key, "")) for key in columns)] for name, figures in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _median(values: list[Any]) -> Any:
    return values[0] if isinstance(values[0], str) else statistics.median(values)


def _cell(value: str | float) -> str:
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _flags(options: Mapping[str, object]) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def _python(venv: str) -> str:
    """The interpreter of a peers' environment, which is rebuilt whenever its requirements change."""
    directory, requirements = HERE / ".venvs" / venv, HERE / "peers" / REQUIREMENTS[venv]
    python, installed = directory / "bin" / "python", directory / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        base = shutil.which("python3.11") if venv == "replay" else sys.executable
        if not base:
            sys.exit("Reverb and cpprb have no build for today's Python; put python3.11 on the PATH")
        print(f"installing {requirements.name} into {directory}", file=sys.stderr, flush=True)
        for command in (
            [base, "-m", "venv", "--clear", directory],
            [python, "-m", "pip", "install", "-qr", requirements],
        ):
            subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr, timeout=INSTALL_TIMEOUT_S)
        shutil.copy(requirements, installed)
    return str(python)


def _without_network() -> list[str]:
    """A command prefix that leaves only loopback."""
    if missing := [tool for tool in ("unshare", "ip") if not shutil.which(tool)]:
        sys.exit(f"this peer runs only in a network namespace; install {' and '.join(missing)}")
    user = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", "--net", *user, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def _run(command: Sequence[str]) -> Figures:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=HERE.parent, stdout=pipe, stderr=pipe, text=True, process_group=0) as process:
        try:
            output, errors = process.communicate(timeout=RUN_TIMEOUT_S)
        finally:
            with suppress(ProcessLookupError):  # whatever it left running would slow the next contender
                os.killpg(process.pid, signal.SIGKILL)
    lines = [line for line in output.splitlines() if line.startswith("{")]
    if process.returncode or not lines:
        raise RuntimeError(f"{' '.join(command)} ended with status {process.returncode}:\n{errors[-4000:]}")
    return json.loads(lines[-1])
