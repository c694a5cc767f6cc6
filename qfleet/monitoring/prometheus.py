"""The statuses of runs in Prometheus's text format."""

from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from qfleet.monitoring import metrics

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
STATES = ("starting", "running", "finished", "stopped", "failed", "lost")
BOTTLENECKS = ("actors", "replay", "learner")
ENTRY_LABELS = {"actors": ("actor", "index"), "shards": ("shard", "index"), "nodes": ("host", "host")}


def exposition(statuses: Mapping[str, Mapping[str, Any]]) -> bytes:
    """`statuses` are by run name, which becomes the label `run`."""
    registry = CollectorRegistry()
    registry.register(_Runs(statuses))
    return generate_latest(registry)


class _Runs(Collector):
    def __init__(self, statuses: Mapping[str, Mapping[str, Any]]) -> None:
        self._statuses = statuses

    def collect(self) -> Iterator[Family]:
        runs = self._statuses.items()
        for key, title, choices in ("state", "The run's state", STATES), ("bottleneck", "The limit", BOTTLENECKS):
            points = [([run, choice], status.get(key) == choice) for run, status in runs for choice in choices]
            yield _family(key, title, [key], points)
        heartbeats = [([run], status["heartbeat"]) for run, status in runs]
        yield _family("heartbeat_timestamp_seconds", "When the supervisor last wrote its status", [], heartbeats)
        for metric in metrics.RUN:
            if metric.prometheus and metric.label:
                values = [([run, key], value) for run, status in runs for key, value in metric.values(status).items()]
                yield _family(metric.prometheus, metric.title, [metric.label], values, metric.kind)
            elif metric.prometheus:
                values = [([run], status.get(metric.name)) for run, status in runs]
                yield _family(metric.prometheus, metric.title, [], values, metric.kind)
        for table, (label, key) in ENTRY_LABELS.items():
            entries = [(run, entry) for run, status in runs for entry in status.get(table, ()) if not entry["stale"]]
            for column in metrics.TABLES[table]:
                if column.prometheus:
                    values = [([run, str(entry[key])], entry[column.name]) for run, entry in entries]
                    yield _family(column.prometheus, f"{column.title}, by {label}", [label], values)


def _family(
    name: str, title: str, labels: list[str], points: list[tuple[list[str], Any]], kind: str = "level"
) -> Family:
    family = (CounterMetricFamily if kind == "total" else GaugeMetricFamily)(
        f"qfleet_{name}", f"{title}.", labels=["run", *labels]
    )
    for values, value in points:
        if value is not None:
            family.add_metric([text.encode(errors="replace").decode() for text in values], value)
    return family
