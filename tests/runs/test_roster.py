"""The roster and the ledger, over a fleet whose roles and clock the test controls."""

import math
from concurrent.futures import Future
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qfleet.supervision import nodes
from qfleet.supervision.fleet import Pulse
from qfleet.supervision.ledger import Ledger
from qfleet.supervision.memory import check_replay_fits
from qfleet.supervision.nodes import Node, Request
from qfleet.supervision.roles import Assignment
from qfleet.supervision.roster import Member, Roster
from qfleet_core.config import Config, SupervisorConfig
from qfleet_core.errors import RunFailed
from qfleet_core.records import Orders, Report


class Role:
    """Answers with `pulse`, or raises it, or is silent when it is None."""

    def __init__(self, name, replacement, pulse):
        self.name, self.replacement, self.pulse = name, replacement, pulse
        self.killed = self.misplaced = False
        self.answer = None

    def exchange(self, orders):
        self.answer = Future()
        self.respond()
        return self.answer

    def respond(self):
        if self.pulse and self.answer and not self.answer.done():
            (self.answer.set_exception if isinstance(self.pulse, Exception) else self.answer.set_result)(self.pulse)

    def is_misplaced(self):
        return self.misplaced

    def last_output(self):
        return "Segmentation fault"

    def kill(self):
        self.killed = True


class Fleet:
    shares_cores = False

    def __init__(self, **wanted):
        self.now, self.roles, self.exits, self.full = 0.0, {}, [], set()
        self.roster = Roster(
            SupervisorConfig(),
            self,
            assign=lambda kind, index: Assignment(kind, index, 0, None, None),
            on_report=lambda member: None,
            on_exit=lambda member, cause: self.exits.append((member.name, cause)),
            clock=lambda: self.now,
        )
        self.roster.wanted = {"learner": 0, "shard": 0, "actor": 0, "evaluator": 0} | wanted

    def launch(self, assignment, *, replacement):
        pulse = None if assignment.name in self.full else Pulse(Report(), longest_step_s=0.01, host="node-7")
        self.roles[assignment.name] = Role(assignment.name, replacement, pulse)
        return self.roles[assignment.name]

    def report_every_s(self, members):
        return 0

    def shortage(self, kind, waited_s):
        return "3 needed, 2 there"

    def run(self, seconds=1):
        for _ in range(seconds):
            self.now += 1
            for role in self.roles.values():
                role.respond()
            self.roster.tick(lambda member: Orders())

    def say(self, name, **changes):
        self.roles[name].pulse = replace(self.roles[name].pulse, **changes)

    def crash(self, name):
        self.roles[name].pulse = OSError("gone")
        self.run(2)


def test_a_dead_role_is_replaced_and_counted_and_the_others_are_left_alone():
    (fleet := Fleet(actor=2)).run()
    dead, other = fleet.roles.values()
    fleet.crash("actor 0")
    assert fleet.exits == [("actor 0", "died (gone)")]
    assert (dead.killed, other.killed, fleet.roles["actor 0"].replacement) == (True, False, True)
    assert fleet.roster.restarts == {"actor 0": 1}


@pytest.mark.parametrize(
    ("pulse", "cause"),
    [
        (Pulse(Report(), stuck_s=16, longest_step_s=0.1), "was stuck in one step for 16 s"),
        (None, "was silent for 16 s"),
        (Pulse(Report(), stuck_s=16, longest_step_s=2), None),  # its steps are known to be slow
        (Pulse(Report(), stuck_s=100), None),  # a first update may compile
    ],
)
def test_a_hung_role_is_replaced_and_a_slow_one_is_not(pulse, cause):
    (fleet := Fleet(learner=1)).run()
    fleet.roles["learner"].pulse = pulse
    fleet.run(17)
    assert fleet.exits == ([("learner", cause)] if cause else [])


@pytest.mark.parametrize(("sent_steps", "deaths"), [(0, 5), (64, 20)])
def test_a_role_that_keeps_dying_at_once_fails_the_run_with_its_host_and_output(sent_steps, deaths):
    (fleet := Fleet(actor=1)).run()
    with pytest.raises(RunFailed, match=f"(?s)actor 0 failed {deaths} times.*node-7.*gone.*Segmentation fault"):
        for _ in range(deaths):
            fleet.say("actor 0", report=Report({"sent_steps": sent_steps}))
            fleet.run()
            fleet.crash("actor 0")


def test_an_evaluator_killed_in_the_middle_of_its_first_evaluations_does_not_fail_the_run():
    (fleet := Fleet(evaluator=1)).run()
    for _ in range(10):
        fleet.crash("evaluator")
    assert fleet.roster.restarts == {"evaluator": 10}


def test_a_role_that_dies_rarely_never_fails_the_run():
    (fleet := Fleet(actor=1)).run()
    for _ in range(50):
        fleet.run(10)
        fleet.say("actor 0", report=Report({"sent_steps": 64}))
        fleet.run()
        fleet.crash("actor 0")
    assert fleet.roster.restarts == {"actor 0": 50}


def test_an_exception_fails_the_run_at_once_with_the_host():
    (fleet := Fleet(actor=1)).run()
    fleet.say("actor 0", error="ImportError: no module named simulator")
    with pytest.raises(RunFailed, match="actor 0 on node-7 failed: ImportError"):
        fleet.run()


def test_a_leaving_actor_is_kept_until_it_has_flushed_but_not_for_good():
    (fleet := Fleet(actor=3)).run()
    fleet.roster.wanted["actor"] = 1
    fleet.run(3)
    assert fleet.exits == []
    fleet.say("actor 2", report=Report(done=True))
    fleet.run()
    assert fleet.exits == [("actor 2", None)]
    fleet.run(10)
    assert [member.name for member in fleet.roster.members] == ["actor 0"]
    assert not fleet.roster.restarts


def test_an_actor_may_wait_for_a_node_for_good_and_joins_when_one_comes():
    fleet = Fleet(actor=2)
    fleet.full = {"actor 1"}
    fleet.run(400)
    assert fleet.roster.shortages == {"actor": "actor 1 cannot be placed: 3 needed, 2 there"}
    fleet.roles["actor 1"].pulse = Pulse(Report())
    fleet.run(2)
    assert not fleet.roster.shortages
    assert all(member.ready for member in fleet.roster.members)


@pytest.mark.parametrize("name", ["learner", "shard 0", "actor 0"])
def test_a_wait_that_stops_all_training_ends_the_run(name):
    fleet = Fleet(learner=1, shard=1, actor=1)
    fleet.full = {name}
    fleet.run(290)
    assert list(fleet.roles)[-1] == name  # nothing less vital has taken a place meanwhile
    with pytest.raises(RunFailed, match=f"{name} cannot be placed: 3 needed, 2 there"):
        fleet.run(20)


def test_a_role_sent_to_a_node_that_was_lost_is_launched_anew():
    fleet = Fleet(learner=1)
    fleet.full = {"learner"}
    fleet.run()
    fleet.roles["learner"].misplaced, fleet.full = True, set()
    fleet.run(2)
    assert fleet.roster.of("learner")[0].ready
    assert not fleet.roster.restarts


HEAD, WORKER, CUT = Node("head", {}), Node("worker", {"CPU": 4}), Node("cut", {"qfleet_shard": 1}, reachable=False)


@pytest.mark.parametrize(
    ("kind", "cluster", "gpu", "replacement", "expected"),
    [
        ("learner", [HEAD, WORKER], True, False, Request({"GPU": 1, "CPU": 1})),
        ("learner", [HEAD, WORKER], True, True, Request({"GPU": 1})),
        ("learner", [HEAD, WORKER], False, True, Request({}, frozenset({"head"}))),
        ("shard", [WORKER, replace(CUT, reachable=True)], True, True, Request({"qfleet_shard": 1})),
        ("shard", [HEAD, WORKER, CUT], False, True, Request({}, frozenset({"head", "cut"}))),
        ("shard", [HEAD], False, True, Request({"CPU": 1})),
        ("actor", [WORKER, CUT], True, True, Request({"CPU": 1}, frozenset({"cut"}))),
        ("evaluator", [HEAD, WORKER], True, False, Request({}, frozenset({"head"}))),
    ],
)
def test_what_each_role_asks_of_a_cluster(kind, cluster, gpu, replacement, expected):
    assert nodes.request(kind, cluster, gpu=gpu, replacement=replacement) == expected


def test_a_shard_that_will_outgrow_its_node_ends_the_run_early_with_a_capacity_that_fits():
    config = Config.model_validate({"env": {"id": "any"}, "replay": {"capacity": 10**7, "shards": 1}})
    report = Report(gauges={"size": 2000, "bytes": 2000 * 1000, "capacity": 10**7})
    shard = Member("shard", 0, "shard 0", None, 0, Pulse(report, node_memory_bytes=10**10), report)
    check_replay_fits(config, [shard])
    shard.pulse = Pulse(report, node_memory_bytes=10**9)
    with pytest.raises(RunFailed, match=r"replay\.capacity=700000$"):
        check_replay_fits(config, [shard])


def _report(ledger, actor, **counters):
    actor.previous, actor.report = actor.report, Report(counters)
    ledger.add_report(actor)


@given(st.integers(1, 5000), st.lists(st.tuples(st.integers(0, 3), st.integers(-1, 40)), max_size=60))
def test_the_budget_is_reached_and_overshot_by_less_than_a_vector_step_per_actor(budget, turns):
    """In each turn one actor takes up to so many vector steps, or dies."""
    envs, ledger = 16, Ledger({})
    actors = [Member("actor", index, "", None, 0) for index in range(4)]
    for index, steps in [*turns, *[(index, 40) for _ in range(60) for index in range(4)]]:
        actor = actors[index]
        if steps < 0:
            ledger.add_exit(actor, crashed=True)
            actors[index] = Member("actor", index, "", None, 0)
            continue
        actor.orders = Orders(allowance=ledger.allowance(actor, budget=budget, actor_count=4, least=100))
        taken = actor.counter("env_steps")
        allowed = max(0, math.ceil((actor.orders.allowance - taken) / envs))
        _report(ledger, actor, env_steps=taken + envs * min(steps, allowed))
    assert budget <= ledger.env_steps < budget + 4 * envs


def test_totals_go_on_over_restarts_and_count_what_was_dropped():
    ledger = Ledger({"actor.env_steps": 1000})
    for _ in range(2):
        actor = Member("actor", 0, "", None, 0)
        _report(ledger, actor, env_steps=50, sent_steps=0)
        _report(ledger, actor, env_steps=100, sent_steps=64)
        ledger.add_exit(actor, crashed=True)
    assert [ledger.totals[f"actor.{name}"] for name in ("env_steps", "dropped_steps", "restarts")] == [1200, 72, 2]
