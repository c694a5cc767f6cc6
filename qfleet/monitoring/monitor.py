"""Turns the supervisor's censuses into status.json and metrics.jsonl, and keeps the live views open."""

import contextlib
import queue
import shlex
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from qfleet.monitoring import history, metrics, summary
from qfleet.monitoring.census import Census
from qfleet.monitoring.journal import Journal
from qfleet.monitoring.server import Server
from qfleet.monitoring.tensorboard import EventFiles
from qfleet.monitoring.terminal import Display, printable
from qfleet.monitoring.verdict import Verdict, judge
from qfleet.monitoring.window import Snapshot, Window
from qfleet.storage.rundir import RunDir
from qfleet_core.errors import UsageError
from qfleet_core.records import Evaluation

STATUS_EVERY_S = 1.0
WINDOW_S = 10.0
TREND_POINTS = 20
AXES = "seconds", "env_steps", "learner_steps"
BLANK: dict[str, Any] = summary.NOBODY | dict.fromkeys(["reason", *Verdict._fields, "dashboard_url", "metrics_url"])


def announce(run: RunDir, start: Census) -> None:
    """Write the status of a run whose supervisor is about to start. Raises UsageError if its port is taken."""
    w = Window([Snapshot.take(start, 0.0, None)])
    status = metrics.measure(metrics.RUN, w) | summary.facts(w) | BLANK
    run.metrics_file.touch()
    try:
        if server := _listen(run, start):
            server.close()
    except UsageError as error:
        remedy = "monitoring.port=0" if start.config.monitoring.port else "monitoring.host=127.0.0.1"
        reason = f"{error}. Change the host or the port: qfleet resume {shlex.quote(str(run.path))} {remedy}"
        run.write_status(status | {"state": "failed", "reason": reason})
        raise UsageError(reason) from None
    run.write_status(status | {"state": "starting"})


def _listen(run: RunDir, start: Census) -> Server | None:
    settings = start.config.monitoring
    return Server([run], settings.host, settings.port) if settings.dashboard else None


class Monitor:
    def __init__(self, run: RunDir, start: Census, *, show: bool, clock: Callable[[], float] = time.monotonic) -> None:
        """Rows later than `start` describe work that the checkpoint does not hold, and are dropped."""
        self._run, self._clock, self._session = run, clock, time.time()
        self._inbox: queue.SimpleQueue[tuple[str, str]] = queue.SimpleQueue()
        self._evaluation: Evaluation | None = None
        self._recent = deque([Snapshot.take(start, clock(), None)])
        self._last_row = self._recent[0]
        self._moved_at: float | None = None
        self._means: dict[str, Any] = {}
        self._at_work: dict[str, Any] = {}
        self._unwritable: set[str] = set()
        self._warned: set[str] = set()
        rows, events = history.rewind(run.metrics_file, start.seconds)
        self._journal = Journal((event for row in rows for event in row.get("events", ())), events)
        self._returns = [row["eval_return"] for row in rows if row.get("eval_return") is not None]
        self._tensorboard = None
        if start.config.monitoring.tensorboard:
            step_key = "learner_steps" if start.config.offline else "env_steps"
            with self._writing("tensorboard"):
                self._tensorboard = EventFiles(run.path / "tensorboard", rows, step_key)
        self._server = self._serve(start)
        self._display = Display(run.path.name, sys.stderr) if show else None
        self._publish(self._live_status(Window(self._recent)))

    def event(self, kind: str, text: str) -> None:
        """`kind` is scale, restart, resume, checkpoint, warning or note. Any thread may call this."""
        self._inbox.put((kind, text))
        if kind != "checkpoint":
            with contextlib.suppress(OSError):
                print(printable(text), file=sys.stderr)

    def evaluation(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation

    def observe(self, census: Census) -> None:
        if census.seconds - self._recent[-1].census.seconds < STATUS_EVERY_S:
            return
        self._remember(census)
        rescaled = any(event["kind"] in ("scale", "resume") for event in self._journal.unwritten)
        if rescaled or census.seconds - self._last_row.census.seconds >= history.row_interval_s(census.seconds):
            self._write_row()
        self._publish(self._live_status(Window(self._recent)))

    def close(self, census: Census | None, state: str, reason: str) -> None:
        """The rates, verdict and members of an ended run are those from before it began to wind down."""
        if census:
            self._remember(census)
            self._write_row()
        if self._tensorboard:
            with self._writing("tensorboard"):
                self._tensorboard.flush()
        status = self._common_status(Window(self._recent)) | self._at_work
        if self._server:
            self._server.close()
        self._publish(status | {"state": state, "reason": reason, "seconds_left": None})
        if self._display:
            self._display.close()

    def _serve(self, start: Census) -> Server | None:
        try:
            server = _listen(self._run, start)
        except UsageError as error:
            self.event("warning", f"Going on without a dashboard: {error}")
            return None
        if server:
            server.start()
        return server

    def _remember(self, census: Census) -> None:
        before, now = self._recent[-1], Snapshot.take(census, self._clock(), self._evaluation)
        step = Window([before, now])
        if step.gain("actor.env_steps") or step.gain("learner.samples"):
            self._moved_at = census.seconds
        self._recent.append(now)
        while census.seconds - self._recent[1].census.seconds >= WINDOW_S:
            self._recent.popleft()
        while not self._inbox.empty():
            kind, text = self._inbox.get()
            self._journal.add(kind, text, metrics.measure(map(metrics.BY_NAME.__getitem__, AXES), step))

    def _write_row(self) -> None:
        """A row's means cover the time since the row before. So do its rates, but never less than WINDOW_S."""
        earlier = [self._last_row] if self._last_row.census.seconds < self._recent[0].census.seconds else []
        row = metrics.measure(metrics.RUN, Window([*earlier, *self._recent], means_since=self._last_row))
        row["time"] = time.time()
        if self._journal.unwritten:
            row["events"] = self._journal.unwritten
        if row["eval_return"] is not None:
            self._returns.append(row["eval_return"])
        self._last_row = self._recent[-1]
        with self._writing("metrics.jsonl"):
            history.append(self._run.metrics_file, row)
            self._journal.unwritten = []
        if self._tensorboard:
            with self._writing("tensorboard"):
                self._tensorboard.add(row)

    def _common_status(self, w: Window) -> dict[str, Any]:
        measured = metrics.measure(metrics.RUN, w)
        # An episode can outlast the window, so a mean that users follow stands until there is a new one.
        lasting = (key for key in measured if key == "episode_return" or key.startswith("info/"))
        self._means |= {key: measured[key] for key in lasting if measured[key] is not None}
        trend = self._returns[:: -max(1, -(-len(self._returns) // TREND_POINTS))][::-1]
        extras = {"eval_trend": trend, "events": list(self._journal.latest), "session": self._session, "problems": []}
        return measured | self._means | summary.facts(w) | BLANK | extras

    def _live_status(self, w: Window) -> dict[str, Any]:
        status, members = self._common_status(w), summary.members(w)
        if not w.ending:
            status |= self._verdict()._asdict()
        if status["bottleneck"]:
            rates = {key: value for key, value in status.items() if (m := metrics.metric_of(key)) and m.kind == "rate"}
            self._at_work = rates | {key: status[key] for key in Verdict._fields} | {"last_seen": members}
        elif w.ending:
            status |= {key: self._at_work.get(key) for key in Verdict._fields}
        if self._server:
            status |= {"dashboard_url": self._server.url, "metrics_url": f"{self._server.url}metrics"}
        problems = summary.problems(w, 0.0 if self._moved_at is None else w.census.seconds - self._moved_at)
        problems += [f"{name} cannot be written" for name in sorted(self._unwritable)]
        return status | members | {"state": "running" if w.roles["learner"] else "starting", "problems": problems}

    def _verdict(self) -> Verdict:
        """Judged on the time since this incarnation of the learner took its first samples."""
        learning = [s for s in self._recent if any(h.report.counters.get("samples") for h in s.heard.values())]
        return judge(Window(learning or [self._recent[-1]]))

    def _publish(self, status: dict[str, Any]) -> None:
        with self._writing("status.json"):
            self._run.write_status(status)
        if self._display:
            self._display.update(status)

    @contextlib.contextmanager
    def _writing(self, name: str) -> Iterator[None]:
        """A full disk costs the run its record, and nothing more."""
        try:
            yield
        except OSError as error:
            self._unwritable.add(name)
            if name not in self._warned:
                self._warned.add(name)
                self.event("warning", f"{name} cannot be written ({error.strerror}); training goes on")
        else:
            self._unwritable.discard(name)
