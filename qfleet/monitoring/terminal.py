"""A status in the terminal: one screen that is redrawn, or plain lines when the output goes elsewhere."""

import contextlib
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TextIO

from qfleet.monitoring.metrics import BY_NAME
from qfleet.monitoring.numbers import show
from qfleet.storage.rundir import LIVE_STATES

if TYPE_CHECKING:
    from rich.live import Live

Status = Mapping[str, Any]
LINE_EVERY_S = 5.0, 60.0
"""At first and in the end: lines thin out as a run ages."""
LINE = "env_steps", "env_steps_per_s", "samples_per_s", "eval_return", "episode_return", "progress"


def printable(text: object) -> str:
    """Names and messages come from users' code, and must not steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in str(text))


def reading(status: Status, name: str) -> str:
    return show(status.get(name), BY_NAME[name].unit)


class Display:
    """A closed terminal or pipe is no reason for a run to fail, so errors in writing are ignored."""

    def __init__(self, name: str, stream: TextIO) -> None:
        self._name, self._stream = name, stream
        self._line_at = -math.inf
        self._said: tuple[object, ...] = ()
        self._live: Live | None = None
        if stream.isatty():
            from rich import console, live

            if (terminal := console.Console(file=stream)).is_interactive:
                self._live = live.Live(console=terminal, auto_refresh=False, redirect_stdout=False)

    def update(self, status: Status) -> None:
        with contextlib.suppress(OSError):
            if self._live:
                from qfleet.monitoring.screen import screen

                self._live.start()
                self._live.update(screen(self._name, status, self._live.console.width), refresh=True)
            else:
                self._print_line(status)

    def close(self) -> None:
        if self._live:
            with contextlib.suppress(OSError):
                self._live.stop()

    def _print_line(self, status: Status) -> None:
        seconds, live = status["seconds"], status["state"] in LIVE_STATES
        if live and seconds - self._line_at < min(max(LINE_EVERY_S[0], seconds / 60), LINE_EVERY_S[1]):
            return
        if self._line_at < 0 and status.get("dashboard_url"):
            print(f"Dashboard: {status['dashboard_url']}", file=self._stream)
        self._line_at = seconds
        parts = [f"{reading(status, 'seconds'):>7}", status["state"]]
        parts += [f"{name} {reading(status, name)}" for name in LINE if status.get(name) is not None]
        parts += [f"bottleneck {status['bottleneck']}"] if status.get("bottleneck") else []
        problems = [problem for problem in status.get("problems", ()) if live and problem not in status["notices"]]
        said = status.get("bottleneck"), status["state"] == "lost"
        advice = [status["advice"]] if any(said) and said != self._said else []
        self._said = said
        print(printable("\n".join(["  ".join(parts), *advice, *problems])), file=self._stream, flush=True)
