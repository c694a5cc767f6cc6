"""Every metric, defined once. status.json, metrics.jsonl, the terminal, the page, Prometheus and TensorBoard follow."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from qfleet.monitoring.numbers import Unit, ratio

if TYPE_CHECKING:
    from qfleet.monitoring.window import Node, Span, Window

ROLES = ("actor", "shard", "learner", "evaluator")
PHASES = ("env", "inference", "encoding", "copy", "update", "publish", "waiting", "idle")
"""The order in which views list them."""


@dataclass(frozen=True)
class Metric[T]:
    name: str
    title: str
    unit: Unit
    kind: Literal["total", "level", "rate", "mean"]
    """A total only grows and a level is the latest value. Rates and means are taken over a window."""
    read: Callable[[T], float | Mapping[str, float | None] | None]
    prometheus: str | None = None
    """Its name there, after `qfleet_`. Prometheus derives rates from totals itself."""
    label: str | None = None
    """Set for a family, whose `read` gives a mapping. Its values are stored as `name/KEY`."""

    def values(self, measured: Mapping[str, Any]) -> dict[str, Any]:
        """A family's values by key."""
        prefix = f"{self.name}/"
        return {key.removeprefix(prefix): value for key, value in measured.items() if key.startswith(prefix)}


def measure[T](metrics: Iterable[Metric[T]], source: T) -> dict[str, Any]:
    measured: dict[str, Any] = {}
    for metric in metrics:
        value = metric.read(source)
        if isinstance(value, Mapping):
            measured |= {f"{metric.name}/{key}": _tidy(metric, part) for key, part in value.items()}
        else:
            measured[metric.name] = _tidy(metric, value)
    return measured


def _tidy(metric: Metric[Any], value: float | None) -> float | None:
    if value is None or not math.isfinite(value):
        return None
    if metric.unit in ("count", "bytes"):
        return round(value)
    return float(f"{value:.6g}") if metric.kind in ("rate", "mean") else value


def _average(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return ratio(sum(known), len(known))


def _held(w: Window, gauge: str) -> float:
    return sum(shard.gauge(gauge) or 0.0 for shard in w.roles["shard"])


def _updates_per_s(w: Window) -> float:
    return w.rate("learner.samples") / w.config.learner.batch_size


def _frames_per_s(w: Window) -> float | None:
    frames = w.census.spec.frames_per_step
    return frames * w.rate("actor.env_steps") if frames else None


def _budgets(w: Window) -> list[tuple[float, float, float]]:
    """(used, limit, rate) of each stop condition that can be counted toward."""
    stop = w.config.stop
    budgets = [
        (w.total("actor.env_steps"), None if w.config.offline else stop.env_steps, w.rate("actor.env_steps")),
        (w.census.learner_steps, stop.learner_steps, _updates_per_s(w)),
        (w.census.seconds, stop.seconds, 1.0),
    ]
    return [(min(used, limit), limit, rate) for used, limit, rate in budgets if limit]


def _progress(w: Window) -> float | None:
    return max((used / limit for used, limit, _ in _budgets(w)), default=None)


def _seconds_left(w: Window) -> float | None:
    return min(((limit - used) / rate for used, limit, rate in _budgets(w) if rate > 0), default=None)


def _time(w: Window, kind: str) -> dict[str, float]:
    order = {phase: place for place, phase in enumerate(PHASES)}
    return dict(sorted(w.shares(kind).items(), key=lambda item: order.get(item[0], -1)))


def _logged(w: Window) -> dict[str, float | None]:
    return {key: w.mean(f"actor.info/{key}", f"actor.info_count/{key}") for key in w.names("actor.info/")}


def _policy_lag(actor: Span) -> float | None:
    version = actor.gauge("weights_step")
    return None if version is None else max(0, actor.now.census.learner_steps - version)


def _sample_age(shard: Span) -> float | None:
    """A shard counts the inserts it took itself, which are its share of the run's."""
    return ratio(shard.gain("sample_age") * int(shard.now.census.config.replay.shards), shard.gain("sampled"))


def _call_s(shard: Span) -> float | None:
    calls = shard.gain("inserted_blocks", "refused_inserts", "sample_calls", "refused_samples")
    return ratio(shard.gain("busy_s"), calls)


def _statistic(name: str, title: str) -> Metric[Window]:
    return Metric(name, title, "number", "mean", lambda w: w.mean(f"learner.{name}", "learner.measured"), name)


# fmt: off
RUN: tuple[Metric[Window], ...] = (
    Metric("seconds", "Wall time", "seconds", "total", lambda w: w.census.seconds, "run_seconds"),
    Metric("env_steps", "Env steps", "count", "total", lambda w: w.total("actor.env_steps"), "env_steps"),
    Metric("learner_steps", "Updates", "count", "total", lambda w: w.census.learner_steps, "learner_steps"),
    Metric("samples", "Samples", "count", "total", lambda w: w.total("learner.samples"), "samples"),
    Metric("episodes", "Episodes", "count", "total", lambda w: w.total("actor.episodes"), "episodes"),
    Metric("evaluations", "Evaluations", "count", "total", lambda w: w.total("evaluator.evaluations"), "evaluations"),
    Metric("restarts", "Restarts", "count", "total",
           lambda w: {role: w.total(f"{role}.restarts") for role in ROLES}, "restarts", "role"),
    Metric("progress", "Progress", "share", "level", _progress, "progress_ratio"),
    Metric("seconds_left", "Time left", "seconds", "mean", _seconds_left, "time_left_seconds"),

    Metric("env_steps_per_s", "Env steps/s", "number", "rate", lambda w: w.rate("actor.env_steps")),
    Metric("frames_per_s", "Frames/s", "number", "rate", _frames_per_s),
    Metric("samples_per_s", "Samples/s", "number", "rate", lambda w: w.rate("learner.samples")),
    Metric("learner_steps_per_s", "Updates/s", "number", "rate", _updates_per_s),
    Metric("samples_per_insert", "Samples per insert", "number", "rate",
           lambda w: ratio(w.gain("learner.samples"), w.gain("shard.inserted_steps")), "samples_per_insert"),
    Metric("target_samples_per_insert", "Target", "number", "level",
           lambda w: None if w.config.offline else w.config.replay.samples_per_insert, "target_samples_per_insert"),
    Metric("actor_time", "Actors' time", "share", "rate", lambda w: _time(w, "actor"), "actor_time_ratio", "phase"),
    Metric("learner_time", "Learner's time", "share", "rate",
           lambda w: _time(w, "learner"), "learner_time_ratio", "phase"),

    Metric("eval_return", "Greedy return", "number", "level", lambda w: w.census.eval_return, "eval_return"),
    Metric("best_return", "Best greedy return", "number", "level", lambda w: w.census.best_return, "best_return"),
    Metric("episode_return", "Exploring return", "number", "mean",
           lambda w: w.mean("actor.episode_return", "actor.episodes"), "episode_return"),
    Metric("predicted_return", "Predicted return", "number", "level",
           lambda w: w.evaluation.predicted if w.evaluation else None, "predicted_return"),
    Metric("realised_return", "Realised return", "number", "level",
           lambda w: w.evaluation.realised if w.evaluation else None, "realised_return"),
    _statistic("loss", "Loss"),
    _statistic("q", "Q"),
    _statistic("td_error", "TD error"),
    _statistic("grad_norm", "Gradient norm"),
    Metric("info", "Logged by the env", "number", "mean", _logged, "logged_mean", "key"),

    Metric("actors_wanted", "Actors wanted", "count", "level", lambda w: w.census.actors_wanted, "actors_wanted"),
    Metric("actors_alive", "Actors alive", "count", "level", lambda w: len(w.roles["actor"]), "actors_alive"),
    Metric("actors_pending", "Actors pending", "count", "level",
           lambda w: max(0, w.census.actors_wanted - len(w.roles["actor"])), "actors_pending"),
    Metric("stale_roles", "Silent roles", "count", "level", lambda w: sum(s.stale for s in w.spans), "stale_roles"),
    Metric("epsilon", "Epsilon", "number", "mean",
           lambda w: _average(actor.gauge("epsilon") for actor in w.roles["actor"]), "epsilon"),
    Metric("policy_lag", "Policy lag (updates)", "number", "mean",
           lambda w: _average(map(_policy_lag, w.roles["actor"])), "policy_lag_updates"),
    Metric("replay_size", "Steps in replay", "count", "level", lambda w: _held(w, "size"), "replay_size_steps"),
    Metric("replay_bytes", "Replay memory", "bytes", "level", lambda w: _held(w, "bytes"), "replay_bytes"),
    Metric("replay_fill", "Replay fill", "share", "level",
           lambda w: ratio(_held(w, "size"), _held(w, "capacity")), "replay_fill_ratio"),
    Metric("sample_age", "Sample age (env steps)", "count", "mean",
           lambda w: _average(map(_sample_age, w.roles["shard"])), "sample_age_steps"),
    Metric("insert_latency_s", "Insert call", "seconds", "mean",
           lambda w: w.mean("actor.insert_s", "actor.insert_calls"), "insert_latency_seconds"),
    Metric("sample_latency_s", "Sample call", "seconds", "mean",
           lambda w: w.mean("learner.fetch_s", "learner.fetches"), "sample_latency_seconds"),
)

PROCESS: tuple[Metric[Span], ...] = (
    Metric("cores", "Cores", "number", "rate", lambda s: s.cores if s.last.pulse.cpu_s else None),
    Metric("memory_bytes", "Memory", "bytes", "level", lambda s: s.last.pulse.memory_bytes or None),
    Metric("restarts", "Restarts", "count", "level", lambda s: s.now.census.restarts.get(s.last.name, 0)),
)

ACTOR: tuple[Metric[Span], ...] = (
    Metric("env_steps_per_s", "Steps/s", "number", "rate", lambda s: s.rate("env_steps"), "actor_steps_per_second"),
    Metric("waiting", "Waiting", "share", "rate", lambda s: s.share("waiting")),
    Metric("epsilon", "Epsilon", "number", "mean", lambda s: s.gauge("epsilon"), "actor_epsilon"),
    Metric("policy_lag", "Policy lag", "count", "level", _policy_lag, "actor_policy_lag_updates"),
    *PROCESS,
)

SHARD: tuple[Metric[Span], ...] = (
    Metric("fill", "Fill", "share", "level",
           lambda s: ratio(s.gauge("size"), s.gauge("capacity")), "shard_fill_ratio"),
    Metric("bytes", "Holds", "bytes", "level", lambda s: s.gauge("bytes"), "shard_bytes"),
    Metric("samples_per_s", "Samples/s", "number", "rate", lambda s: s.rate("sampled"), "shard_samples_per_second"),
    Metric("latency_s", "Latency", "seconds", "mean", _call_s, "shard_latency_seconds"),
    Metric("sample_age", "Sample age", "count", "mean", _sample_age, "shard_sample_age_steps"),
    *PROCESS,
)

NODE: tuple[Metric[Node], ...] = (
    Metric("cores_used", "Cores used", "number", "rate", lambda n: n.cores_used, "node_used_cores"),
    Metric("cores", "Cores", "count", "level", lambda n: n.cores, "node_cores"),
    Metric("memory_bytes", "Memory used", "bytes", "level", lambda n: n.memory_bytes, "node_used_memory_bytes"),
    Metric("total_memory_bytes", "Memory", "bytes", "level", lambda n: n.total_memory_bytes, "node_memory_bytes"),
    Metric("gpu_bytes", "GPU used", "bytes", "level", lambda n: n.gauge("gpu_bytes"), "node_used_gpu_bytes"),
    Metric("gpu_total_bytes", "GPU", "bytes", "level", lambda n: n.gauge("gpu_total_bytes"), "node_gpu_bytes"),
    Metric("gpu_busy", "GPU busy", "share", "level", lambda n: n.gauge("gpu_busy"), "node_gpu_busy_ratio"),
)
# fmt: on

TABLES: dict[str, tuple[Metric[Any], ...]] = {"actors": ACTOR, "shards": SHARD, "nodes": NODE}
"""The lists in status.json, and the metrics of each entry."""
BY_NAME = {metric.name: metric for metric in RUN}
EVALUATED = ("eval_return", "predicted_return", "realised_return")
"""These repeat from row to row, and are new only where `evaluations` has grown."""


def metric_of(key: str) -> Metric[Window] | None:
    """The run's metric that a key of status.json or metrics.jsonl belongs to."""
    return BY_NAME.get(key.partition("/")[0])
