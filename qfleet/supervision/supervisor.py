"""The supervisor: directs the roles until a stop condition holds, then ends the run in order."""

import dataclasses
import math
import threading
import time
from collections.abc import Callable

from qfleet.monitoring.census import Census
from qfleet.monitoring.monitor import Monitor
from qfleet.storage.checkpoints import Checkpoint, Progress
from qfleet.storage.rundir import RunDir
from qfleet.supervision.edits import ConfigWatch
from qfleet.supervision.fleet import Fleet
from qfleet.supervision.keeper import Keeper
from qfleet.supervision.ledger import Ledger
from qfleet.supervision.memory import check_actors_fit, check_replay_fits
from qfleet.supervision.roles import Assignment
from qfleet.supervision.roster import LEAVE_TIMEOUT_S, Member, Roster
from qfleet_core import sizing
from qfleet_core.config import Config
from qfleet_core.errors import RunFailed
from qfleet_core.records import Evaluation, Kind, Orders

CONTROL_EVERY_S = 0.2
FIRST_UPDATE_TIMEOUT_S = 10.0
SAVE_TIMEOUT_S = 3600.0
LAST_EVALUATION_TIMEOUT_S = {"finished": 60.0, "stopped": 5.0}


def spent(config: Config, *, env_steps: int, learner_steps: int, seconds: float) -> str | None:
    """The stop condition that these counts have reached, if any."""
    for key, value in ("env_steps", env_steps), ("learner_steps", learner_steps), ("seconds", seconds):
        if value >= (getattr(config.stop, key) or math.inf):
            return f"stop.{key} {getattr(config.stop, key):g}"
    return None


class Supervisor:
    def __init__(
        self,
        run: RunDir,
        config: Config,
        start: Checkpoint,
        fleet: Fleet,
        monitor: Monitor,
        *,
        seconds: Callable[[], float],
        interrupt: threading.Event,
    ) -> None:
        self._run, self._fleet, self._monitor = run, fleet, monitor
        self._seconds, self._interrupt = seconds, interrupt
        self._config, self._spec = self._settled(config), start.spec
        self._progress = dataclasses.replace(start.progress)
        self._learner_steps = start.learner_steps
        self._ledger = Ledger(start.progress.totals)
        self._keeper = Keeper(run, self._config, start, fleet, monitor.event)
        self._watch = ConfigWatch(
            run.config_file, config, scale=self._on_edit, notify=lambda notice: monitor.event("warning", notice)
        )
        self._roster = Roster(
            config.supervisor, fleet, assign=self._assign, on_report=self._on_report, on_exit=self._on_exit
        )
        shards = 0 if config.offline else int(self._config.replay.shards)
        self._roster.wanted = {"learner": 1, "shard": shards, "actor": 0, "evaluator": 0}
        self._shards: tuple[str, ...] = ()
        self._winner: Evaluation | None = None
        self._dismissed: set[Kind] = set()
        self._controlled_at = -math.inf
        self._shortages: dict[Kind, str] = {}
        self._scale(int(self._config.actors.count))

    def _settled(self, config: Config) -> Config:
        return sizing.settle_counts(config, self._fleet.cores, shared=self._fleet.shares_cores)

    def run(self) -> tuple[str, str]:
        """Returns the final state and the reason for it. Raises RunFailed, after saving what it can."""
        try:
            while not (ending := self._ending()):
                self._tick()
                self._save_when_due()
            self._end(ending[0])
            return ending
        except RunFailed:
            self._salvage()
            raise
        finally:
            self._keeper.close()

    def _ending(self) -> tuple[str, str] | None:
        if self._winner:
            return "finished", f"Reached stop.eval_return with {self._winner.mean:g}"
        steps = {"env_steps": self._ledger.env_steps, "learner_steps": self._learner_steps}
        if limit := spent(self._config, **steps, seconds=self._seconds()):
            return "finished", f"Reached {limit}"
        return ("stopped", "Stopped on request") if self._interrupt.is_set() else None

    def _tick(self) -> None:
        self._roster.tick(self._orders, hurry=bool(self._dismissed))
        self._shards = self._keeper.serving(self._roster.of("shard"))
        self._keeper.tick()
        if time.monotonic() - self._controlled_at >= CONTROL_EVERY_S:
            self._controlled_at = time.monotonic()
            self._control()
            self._monitor.observe(self.census())
        self._fleet.advance()

    def _control(self) -> None:
        if self._run.stop_file.exists():
            self._interrupt.set()
        if not self._dismissed:
            self._watch.poll()
            if not self._fleet.shares_cores:  # on one machine this is checked before the run starts
                check_replay_fits(self._config, self._roster.of("shard"))
        for kind, shortage in self._roster.shortages.items():
            if kind not in self._shortages:
                self._monitor.event("warning", shortage)
        self._shortages = self._roster.shortages

    def _on_edit(self, edited: Config) -> None:
        count, before = int(self._settled(edited).actors.count), self._roster.wanted["actor"]
        if count > before and self._fleet.shares_cores and not self._fleet.in_process:
            check_actors_fit(count, self._roster.members)
        if count != before:
            self._monitor.event("scale", f"Scaling from {before} to {count} actors")
            self._scale(count)

    def _scale(self, count: int) -> None:
        self._roster.wanted["actor"] = count
        if self._fleet.shares_cores and count > self._fleet.cores > 1:
            self._monitor.event("note", f"{count} actors share {self._fleet.cores} cores, so each will be slower")

    def _assign(self, kind: Kind, index: int) -> Assignment:
        self._progress.launches += 1
        state = self._keeper.latest.learner if kind == "learner" else None
        return Assignment(kind, index, self._progress.launches, self._config, self._spec, state)

    def _orders(self, member: Member) -> Orders:
        config, count = self._config, self._roster.wanted["actor"]
        allowance: float = config.stop.learner_steps or math.inf
        if member.kind == "actor":
            block = sizing.block_steps(config, self._spec, count) * sizing.envs_per_actor(config)
            least = max(8 * block, config.replay.min_size // max(1, count))
            allowance = member.orders.allowance
            if self._pretraining:
                allowance = member.counter("env_steps")
            elif member.ready and member.leaving_since is None:
                allowance = self._ledger.allowance(member, budget=config.stop.env_steps, actor_count=count, least=least)
        leave = member.leaving_since is not None or member.kind in self._dismissed
        return Orders(
            env_steps=self._ledger.env_steps,
            learner_steps=self._learner_steps,
            actor_count=count,
            shards=self._shards,
            allowance=allowance,
            leave=leave,
            eval_return=self._progress.eval_return,
        )

    @property
    def _pretraining(self) -> bool:
        if not self._config.demos.path:
            return False
        learner = self._learner
        return not (learner and learner.ready) or bool(learner.report.gauges.get("pretraining"))

    def _on_report(self, member: Member) -> None:
        self._ledger.add_report(member)
        if member.kind == "learner":
            self._learner_steps = int(member.report.gauges["learner_steps"])
            # The evaluator has nothing to score before this, and its start would only delay the others'.
            if (
                self._learner_steps
                and self._config.eval.episodes
                and not self._winner
                and "evaluator" not in self._dismissed
            ):
                self._roster.wanted["evaluator"] = 1
        for evaluation in member.report.evaluations:
            if not self._winner:  # its weights are the run's policy, and its score the run's
                self._on_evaluation(evaluation)

    def _on_evaluation(self, evaluation: Evaluation) -> None:
        progress = self._progress
        progress.eval_return = evaluation.mean
        self._monitor.evaluation(evaluation)
        is_best = progress.best_return is None or evaluation.mean >= progress.best_return
        if evaluation.weights and (is_best or evaluation.reached_mark):
            progress.best_return = evaluation.mean
            self._keeper.save_best(evaluation.weights, self._current_progress())
        if evaluation.reached_mark:
            self._winner = evaluation

    def _on_exit(self, member: Member, cause: str | None) -> None:
        self._ledger.add_exit(member, crashed=cause is not None)
        if member.kind == "learner":
            self._keeper.stop_waiting()
            self._ledger.add_rollback(max(0, self._learner_steps - self._keeper.latest.learner_steps))
            self._learner_steps = self._keeper.latest.learner_steps
        if cause:
            self._monitor.event("restart", f"{member.name.capitalize()} {cause}")

    def _current_progress(self) -> Progress:
        return dataclasses.replace(self._progress, seconds=self._seconds(), totals=dict(self._ledger.totals))

    @property
    def _learner(self) -> Member | None:
        return next(iter(self._roster.of("learner")), None)

    def _save_when_due(self) -> None:
        if self._learner and self._keeper.checkpoint_is_due(self._learner):
            self._keeper.checkpoint(self._learner, self._current_progress())
        elif self._keeper.snapshot_is_due():
            self._keeper.snapshot(self._shards)

    def _until(self, done: Callable[[], object], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        while not done() and time.monotonic() < deadline:
            self._tick()

    def _dismiss(self, kind: Kind, timeout_s: float) -> None:
        self._dismissed.add(kind)
        self._until(lambda: all(member.report.done or not member.ready for member in self._roster.of(kind)), timeout_s)

    def _evaluate_last(self, timeout_s: float) -> None:
        self._dismissed.add("evaluator")
        if self._roster.wanted["evaluator"] and self._learner and self._learner.ready:
            self._until(lambda: any(member.report.done for member in self._roster.of("evaluator")), timeout_s)
        self._roster.wanted["evaluator"] = 0

    def _end(self, state: str) -> None:
        self._roster.wanted["actor"] = 0
        self._dismissed.add("actor")
        if self._winner:
            self._roster.wanted["evaluator"] = 0
        self._until(lambda: not self._roster.of("actor"), 2 * LEAVE_TIMEOUT_S)
        if self._ledger.env_steps >= (self._config.stop.env_steps or math.inf):
            self._await_first_update()
        self._dismiss("learner", LEAVE_TIMEOUT_S)
        self._checkpoint(self._learner)
        self._keeper.snapshot(self._shards)
        self._evaluate_last(LAST_EVALUATION_TIMEOUT_S[state])
        self._until(lambda: not self._keeper.busy, SAVE_TIMEOUT_S)
        self._checkpoint(None)  # the same weights, with the last evaluation and the time that all this took
        if error := self._keeper.checkpoint_error:
            raise RunFailed(f"the last checkpoint could not be saved ({error}); resume goes on from the one before it")

    def _await_first_update(self) -> None:
        """A small budget can be spent before the learner is up, and the run would end with no policy."""

        def moot() -> bool:
            is_warm = self._ledger.env_steps > self._config.replay.min_size
            return bool(self._learner_steps) or not is_warm or self._interrupt.is_set()

        self._until(lambda: moot() or (self._learner and self._learner.ready), self._config.supervisor.start_timeout_s)
        self._until(moot, FIRST_UPDATE_TIMEOUT_S)

    def _checkpoint(self, learner: Member | None) -> None:
        self._keeper.checkpoint(learner, self._current_progress(), self._winner.weights if self._winner else None)
        self._until(lambda: not self._keeper.busy, SAVE_TIMEOUT_S)

    def _salvage(self) -> None:
        """After a failure elsewhere, the learner's state is still worth keeping. No role is asked for more."""
        self._keeper.checkpoint(self._learner, self._current_progress())
        self._keeper.snapshot(self._shards)
        started = time.monotonic()
        while self._keeper.busy and time.monotonic() - started < SAVE_TIMEOUT_S:
            if time.monotonic() - started > self._config.supervisor.hang_timeout_s:
                self._keeper.stop_waiting()
            self._keeper.tick()
            self._monitor.observe(self.census())
            time.sleep(0.02)

    def census(self) -> Census:
        notices = [*self._roster.shortages.values(), *filter(None, [self._watch.notice])]
        return Census(
            config=self._config,
            spec=self._spec,
            seconds=self._seconds(),
            totals=dict(self._ledger.totals),
            learner_steps=self._learner_steps,
            eval_return=self._progress.eval_return,
            best_return=self._progress.best_return,
            members=tuple(self._roster.members),
            actors_wanted=self._roster.wanted["actor"],
            restarts=self._roster.restarts,
            notices=tuple(notices),
        )
