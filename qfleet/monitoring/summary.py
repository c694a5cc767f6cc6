"""What status.json says about a window, beyond the run's own metrics."""

import math
from collections import Counter
from typing import Any

from qfleet.monitoring import metrics
from qfleet.monitoring.metrics import Metric
from qfleet.monitoring.numbers import counted, show
from qfleet.monitoring.window import Span, Window

STALLED_AFTER_S = 30.0
NAMES_LISTED = 3
NOBODY: dict[str, Any] = {"actors": [], "shards": [], "nodes": [], "learner": None, "evaluator": None}


def members(w: Window) -> dict[str, Any]:
    def entries(kind: str, columns: tuple[Metric[Span], ...] = metrics.PROCESS) -> list[dict[str, Any]]:
        return [_identity(span) | metrics.measure(columns, span) for span in w.roles[kind]]

    nodes = [
        {
            "host": node.host,
            "roles": Counter(span.last.kind for span in node.spans),
            "stale": all(span.stale for span in node.spans),
            **metrics.measure(metrics.NODE, node),
        }
        for node in w.nodes
    ]
    return {
        "actors": entries("actor", metrics.ACTOR),
        "shards": entries("shard", metrics.SHARD),
        "learner": next(iter(entries("learner")), None),
        "evaluator": next(iter(entries("evaluator")), None),
        "nodes": nodes,
    }


def _identity(span: Span) -> dict[str, Any]:
    heard = span.last
    place = {"pid": heard.pulse.pid, "host": heard.pulse.host}
    return place | {"name": heard.name, "index": heard.number, "stale": span.stale}


def problems(w: Window, still_s: float) -> list[str]:
    """What is wrong with a live run. `still_s` is the time since its last env step or update."""
    found = list(w.census.notices)
    if silent := [span for span in w.spans if span.stale]:
        names = ", ".join(span.last.name for span in silent[:NAMES_LISTED])
        others = f" and {len(silent) - NAMES_LISTED} more" if len(silent) > NAMES_LISTED else ""
        found.append(f"No report from {names}{others} for {show(min(span.silent_s for span in silent), 'seconds')}")
    for role in metrics.ROLES:
        if restarts := int(w.gain(f"{role}.restarts")):
            found.append(f"{counted(restarts, f'{role} restart')} in the last {show(w.seconds, 'seconds')}")
    if still_s >= STALLED_AFTER_S and not w.ending:
        found.append(f"Stalled: no env step or update for {show(still_s, 'seconds')}")
    return found


def facts(w: Window) -> dict[str, Any]:
    return {
        "env": w.config.env.id,
        "offline": w.config.offline,
        "stop_eval_return": w.config.stop.eval_return,
        "notices": w.census.notices,
        "totals": {name: total if math.isfinite(total) else None for name, total in w.census.totals.items()},
    }
