"""Turns censuses into status.json, metrics.jsonl and the progress line."""

import contextlib
import json
import sys
from collections import deque
from typing import Any

from qfleet.monitoring.census import Census
from qfleet.storage.rundir import RunDir, write_atomically
from qfleet_core.records import Evaluation, Kind

RATE_WINDOW_S = 10.0


def announce(run: RunDir, start: Census) -> None:
    """Write the status of a run whose supervisor is about to start."""
    Monitor(run, start, show=False)


class Monitor:
    def __init__(self, run: RunDir, start: Census, *, show: bool) -> None:
        """Rows later than `start` describe work that the checkpoint does not hold, and are dropped."""
        self._run, self._show = run, show
        self._recent = deque([start])
        self._printed_at = start.seconds
        lines = run.metrics_file.read_bytes().splitlines(keepends=True) if run.metrics_file.exists() else []
        kept = [line for line in lines if line.endswith(b"\n") and json.loads(line)["seconds"] <= start.seconds]
        write_atomically(run.metrics_file, b"".join(kept))
        self._write("starting", None)

    def event(self, kind: str, text: str) -> None:
        """`kind` is scale, restart, resume, checkpoint, warning or note. Any thread may call this."""
        if kind != "checkpoint":
            print(text, file=sys.stderr)

    def evaluation(self, evaluation: Evaluation) -> None:
        pass

    def observe(self, census: Census) -> None:
        if census.seconds - self._recent[-1].seconds >= 1:
            self._recent.append(census)
            while census.seconds - self._recent[1].seconds >= RATE_WINDOW_S:
                self._recent.popleft()
            self._write("running" if census.ready("learner") else "starting", None)

    def close(self, census: Census | None, state: str, reason: str) -> None:
        self._recent.extend(filter(None, [census]))
        self._write(state, reason)

    def _write(self, state: str, reason: str | None) -> None:
        first, now = self._recent[0], self._recent[-1]

        def rate(name: str) -> float:
            return (now.totals.get(name, 0) - first.totals.get(name, 0)) / max(now.seconds - first.seconds, 1e-9)

        def places(kind: Kind) -> list[dict[str, Any]]:
            return [{"pid": m.pulse.pid, "host": m.pulse.host} for m in now.ready(kind) if m.pulse and not reason]

        row = {
            "seconds": now.seconds,
            "env_steps": int(now.totals.get("actor.env_steps", 0)),
            "learner_steps": now.learner_steps,
            "samples": int(now.totals.get("learner.samples", 0)),
            "env_steps_per_s": rate("actor.env_steps"),
            "samples_per_s": rate("learner.samples"),
            "replay_size": int(sum(shard.report.gauges["size"] for shard in now.ready("shard"))),
            "replay_bytes": int(sum(shard.report.gauges["bytes"] for shard in now.ready("shard"))),
            "eval_return": now.eval_return,
            "episode_return": rate("actor.episode_return") / rate("actor.episodes") if rate("actor.episodes") else None,
        }
        status = row | {
            "state": state,
            "reason": reason,
            "bottleneck": None,
            "advice": None,
            "totals": now.totals,
        }
        status |= {
            "actors": places("actor"),
            "shards": places("shard"),
            "learner": next(iter(places("learner")), None),
        }
        status |= {
            "evaluator": next(iter(places("evaluator")), None),
            "dashboard_url": None,
            "metrics_url": None,
        }
        with contextlib.suppress(OSError):
            self._run.write_status(status | {"notices": now.notices})
            if len(self._recent) > 1:
                with self._run.metrics_file.open("a") as file:
                    file.write(json.dumps(row) + "\n")
        if self._show and (reason or now.seconds - self._printed_at >= 5):
            self._printed_at = now.seconds
            print(
                "  ".join(f"{key} {value:.6g}" for key, value in row.items() if value is not None),
                file=sys.stderr,
            )
