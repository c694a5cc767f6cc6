"""Runs that never ran: made-up reports, fed through the real ledger and monitor."""

import contextlib
import dataclasses
import itertools
import json
import math
import os
import random
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from qfleet.monitoring import history, metrics, window
from qfleet.monitoring.census import Census
from qfleet.monitoring.monitor import Monitor
from qfleet.monitoring.tensorboard import EventFiles
from qfleet.storage.rundir import RunDir
from qfleet.supervision.fleet import Pulse
from qfleet.supervision.ledger import Ledger
from qfleet.supervision.roster import Member
from qfleet_core.config import Config
from qfleet_core.records import Evaluation, Report, Version
from qfleet_core.specs import EnvSpec

DAY_S = 86_400
ACTOR_TIME = {"env": 0.17, "inference": 0.09, "encoding": 0.03, "waiting": 0.71}
LEARNER_TIME = {"waiting": 0.02, "copy": 0.05, "update": 0.91, "publish": 0.02}


class GeneratedRun:
    """Each actor takes 100 steps a second, and the learner draws 8 samples for each."""

    def __init__(self, path, *, actors=2, shards=1, hosts=1, cores=64, start=None, show=False, **settings):
        Path(path).mkdir(parents=True, exist_ok=True)
        self.dir, self.hosts, self.cores, self.one_pid = RunDir(Path(path)), hosts, cores, None
        base = {"env": {"id": "ALE/Pong-v5"}, "actors": {"count": actors}, "monitoring": {"dashboard": False}}
        replay = {"shards": max(1, shards), "samples_per_insert": 8} | settings.pop("replay", {})
        self.config = Config.model_validate(base | {"replay": replay} | settings)
        self.seconds, self.learner_steps = (start.seconds, start.learner_steps) if start else (0.0, 0)
        self.ledger, self.eval_return, self.best_return = Ledger(dict(start.totals) if start else {}), None, None
        self.members, self.actors_wanted, self.silent, self.restarts = [], actors, set(), {}
        self.idle_s = 0.0
        with self._made_up_machine():
            self.monitor = Monitor(self.dir, self.census(), show=show, clock=lambda: self.seconds)
        for kind, count in ("shard", shards), ("learner", 1), ("actor", actors):
            for index in range(count):
                self.add(kind, index)

    def add(self, kind, index):
        self.members.append(Member(kind, index, kind if kind == "learner" else f"{kind} {index}", None, 0.0))

    def census(self):
        spec = EnvSpec((), 6, frames_per_step=4)
        counts = self.seconds, dict(self.ledger.totals), self.learner_steps, self.eval_return, self.best_return
        return Census(self.config, spec, *counts, tuple(self.members), self.actors_wanted, self.restarts)

    def status(self):
        return self.dir.read_status()

    def evaluate(self, score, predicted=1.5, realised=1.0):
        self.eval_return, self.best_return = score, max(score, self.best_return or score)
        self.ledger.totals["evaluator.evaluations"] += 1
        self.monitor.evaluation(Evaluation(Version(1, self.learner_steps), [score], 0, predicted, realised))

    def run(self, times, **behaviour):
        for _ in range(times):
            self.advance(**behaviour)
        return self.status()

    def advance(
        self, seconds=1.0, *, actor_time=ACTOR_TIME, learner_time=LEARNER_TIME, cpu=None, size=50_000, idle=0.5, **rates
    ):
        """`rates` replace counters' gains per second, by kind: `actor={"insert_s": 0.9}`."""
        self.seconds += seconds
        steps, shards = 100 * sum(member.kind == "actor" for member in self.members), self.config.replay.shards
        samples = rates.get("learner", {}).get("samples", 8 * steps or 800)
        gains = {
            "actor": {"env_steps": 100, "episodes": 0.5, "episode_return": 3.5, "insert_calls": 2, "insert_s": 0.002},
            "learner": {"samples": samples, "measured": 4, "loss": 2, "q": 6, "td_error": 1, "grad_norm": 8},
            "shard": {"inserted_steps": steps / shards, "sampled": samples / shards, "sample_calls": 50},
        }
        gains["learner"] |= {"fetches": 20, "fetch_s": 0.04}
        gains["shard"] |= {"busy_s": 0.02, "sample_age": samples / shards * size / 3}
        self.learner_steps += round(seconds * samples / self.config.learner.batch_size)
        for pid, member in enumerate(self.members, 5_000_000):
            if member.name not in self.silent:
                kind, before = member.kind, member.report
                gauges = {
                    "actor": {"epsilon": 0.4 ** (1 + member.index % 8), "weights_step": self.learner_steps - 3},
                    "shard": {"size": size, "bytes": 400 * size, "capacity": 100_000},
                    "learner": {"gpu_bytes": 6e9, "gpu_total_bytes": 80e9, "gpu_busy": 0.7} if self.hosts > 1 else {},
                }[kind] | {"pretraining": self.learner_steps < self.config.demos.pretrain_steps}
                phases = {"actor": actor_time, "learner": learner_time}.get(kind, {})
                counters = _grown(before.counters, gains[kind] | rates.get(kind, {}), seconds)
                report = Report(counters, _grown(before.seconds, phases, seconds), gauges)
                self._hear(member, report, self.one_pid or pid, seconds * (cpu or {}).get(kind, 0.3))
        self.idle_s += seconds * idle * os.cpu_count()
        with self._made_up_machine():
            self.monitor.observe(self.census())

    @contextlib.contextmanager
    def _made_up_machine(self):
        times = SimpleNamespace(idle=self.idle_s)
        with mock.patch.object(window, "Pulse", self._own_pulse), mock.patch("psutil.cpu_times", lambda: times):
            yield

    def _own_pulse(self, **measured):
        """The supervisor is idle, and on the made-up node."""
        return Pulse(node_cores=self.cores, node_memory_bytes=128_000_000_000, host="node-0")

    def _hear(self, member, report, pid, cpu_s):
        cpu_s += member.pulse.cpu_s if member.pulse else 0
        pulse = dataclasses.replace(self._own_pulse(), report=report, cpu_s=cpu_s, memory_bytes=400_000_000, pid=pid)
        pulse = dataclasses.replace(pulse, host=f"node-{member.index % self.hosts}")
        member.previous, member.report, member.pulse, member.heard_at = member.report, report, pulse, self.seconds
        self.ledger.add_report(member)

    def close(self, state="finished", reason="Reached stop.env_steps"):
        self.monitor.close(self.census(), state, reason)
        return self.status()


def _grown(totals, rates, seconds):
    return totals | {name: totals.get(name, 0.0) + rate * seconds for name, rate in rates.items()}


def five_days(path, *, seed=0, hours_apart=2):
    """360 actors for five days. The monitor sees a census every few hours, and the rows between are filled in."""
    run = GeneratedRun(path, actors=360, shards=8, hosts=12, stop={"env_steps": 16_000_000_000})
    for _ in range(5 * 24 // hours_apart):
        skill = 1 - math.exp(-run.seconds / DAY_S * (0.8 + seed / 3))
        run.evaluate(42 * skill - 21, 2.4 * skill, 2 * skill)
        learner = {"loss": 2 - 1.5 * skill, "q": 6 * skill, "td_error": 1.2 - skill}
        run.advance(3600 * hours_apart, actor={"episode_return": 18 * skill - 10.5}, learner=learner)
    run.run(12)
    run.close()
    coarse = [json.loads(line) for line in run.dir.metrics_file.read_text().splitlines()][: 5 * 24 // hours_apart]
    run.dir.metrics_file.unlink()
    tensorboard = EventFiles(run.dir.path / "tensorboard", [], "env_steps")
    for row in _filled_in(coarse, random.Random(seed)):
        history.append(run.dir.metrics_file, row)
        tensorboard.add(row)
    return run.dir


def _filled_in(coarse, rng):
    start = coarse[0] | dict.fromkeys(["seconds", "env_steps", "learner_steps", "samples"], 0)
    noisy = {key for key in start if (metric := metrics.metric_of(key)) and metric.kind in ("rate", "mean")}
    seconds, count = 0.0, 0
    for before, after in itertools.pairwise([start, *coarse]):
        while (due := seconds + history.row_interval_s(seconds)) <= after["seconds"]:
            gap, seconds, count = due - seconds, due, count + 1
            part = (seconds - before["seconds"]) / (after["seconds"] - before["seconds"])
            row = {key: _between(before[key], value, part) for key, value in after.items() if key != "events"}
            row |= {key: float(f"{row[key] * rng.gauss(1, 0.05):.6g}") for key in noisy if row[key]}
            row |= {"seconds": seconds, "evaluations": count, "eval_return": row["eval_return"] + rng.gauss(0, 1)}
            odds = {"checkpoint": gap / 30, "restart": gap / 7200, "scale": gap / DAY_S, "resume": gap / DAY_S / 2}
            place = {key: row[key] for key in ("seconds", "env_steps", "learner_steps")}
            happened = [kind for kind, chance in odds.items() if rng.random() < chance]
            yield row | {"events": [{"kind": kind, "text": f"A {kind}", "count": 1, **place} for kind in happened]}


def _between(low, high, part):
    return high if low is None or high is None else type(high)(low + (high - low) * part)
