import os

import pytest
from generated_runs import GeneratedRun


def actors(waiting, inference=0.1):
    return {"env": (1 - waiting) * (1 - inference), "inference": (1 - waiting) * inference, "waiting": waiting}


def learner(waiting, publish=0.0):
    return {"update": 1 - waiting - publish, "publish": publish, "waiting": waiting}


FREE = {"replay": {"samples_per_insert": None}}
# fmt: off
CASES = {
    "actors wait on the ratio": (
        {}, {}, "learner", "Learner-bound: actors wait 71% of the time on the replay ratio. "
        "More actors will not help; use a GPU or lower replay.samples_per_insert."),
    "a GPU is not advised twice": ({"hosts": 2}, {}, "learner", "raise learner.batch_size"),
    "most actors are spare": ({"actors": 40}, {}, "learner", "About 15 of the 40 actors would keep up"),
    "publishing is the cost": ({}, {"learner_time": learner(0, 0.4)}, "learner", "raise learner.publish_every"),
    "a slow env": (
        {}, {"actor_time": actors(0), "learner_time": learner(0.5)}, "actors",
        "the env takes 90% of an actor's time. Raise actors.count (qfleet scale RUN --actors 4)"),
    "an env step that outlasts the window": ({}, {"actor_time": {}, "learner_time": learner(1)}, "actors", "100%"),
    "an update that outlasts the window": ({}, {"learner_time": {}}, "learner", "actors wait 71%"),
    "both wait": ({}, {"actor_time": actors(0.9), "learner_time": learner(0.9)}, "replay", "replay.shards from 1"),
    "slow inserts": (
        {}, {"actor_time": actors(0.4), "learner_time": learner(0.5), "actor": {"insert_s": 0.9}}, "replay",
        "an insert takes 450 ms"),
    "slow decoding": (
        {}, {"actor_time": actors(0.5), "learner_time": learner(0.4), "learner": {"decode_s": 0.9}}, "replay",
        "decoding a sample takes 45 ms"),
    "busy feeders that keep up": ({}, {"learner": {"fetch_s": 0.9}}, "learner", "actors wait"),
    "starved actors look busy": (
        {"cores": 2},
        {"actor_time": actors(0.05), "learner_time": learner(0.25), "cpu": {"learner": 1.5, "actor": 0.2}},
        "learner", "the learner takes 79% of their CPU time"),
    "actors fill two cores": (
        {"cores": 2},
        {"actor_time": actors(0, 0.8), "learner_time": learner(0.7), "cpu": {"learner": 0.3, "actor": 0.8}},
        "actors", "more actors will not help here; add machines or raise actors.envs_per_actor"),
    "a learner that never waits, on full cores": (
        {"cores": 16, "actors": 14}, {"actor_time": actors(0.1), "cpu": {"learner": 1, "actor": 0.9}},
        "learner", "the learner is busy 98% of the time"),
    "free, with steps never sampled": (
        FREE, {"actor_time": actors(0), "learner": {"samples": 50}}, "learner", "only 0.25 samples per env step"),
    "free, with few steps": (FREE, {"actor_time": actors(0)}, "actors", "sampled 8 times"),
    "free, and starved": (FREE, {"actor_time": actors(0), "learner_time": learner(0.5)}, "replay", "waits 50%"),
    "offline": ({"actors": 0, "shards": 0, "demos": {"path": "log.npz"}}, {}, "learner", "offline"),
    "a machine busy with something else": ({"cores": 4}, {"idle": 0}, "learner", "the roles get 30% of its cores"),
    "pretraining": ({"demos": {"path": "log.npz", "pretrain_steps": 1000}}, {"size": 0}, "learner", "pretraining"),
    "warm-up": ({}, {"size": 500, "learner": {"samples": 0}}, None, "replay holds 500 of the 2k steps"),
}
# fmt: on


@pytest.mark.parametrize("case", CASES)
def test_the_verdict_names_the_limit_with_evidence_and_remedy(tmp_path, case):
    setup, behaviour, bottleneck, words = CASES[case]
    status = GeneratedRun(tmp_path, **setup).run(6, **behaviour)
    assert status["bottleneck"] == bottleneck
    assert words in status["advice"]


@pytest.mark.parametrize(
    ("acting", "updating", "fetching", "bottleneck"),
    [(0.2, 0.7, 0.05, "learner"), (0.6, 0.3, 0.05, "actors"), (0.2, 0.2, 0.55, "replay")],
)
def test_roles_that_take_turns_are_judged_by_their_work(tmp_path, acting, updating, fetching, bottleneck):
    run = GeneratedRun(tmp_path, actors=1)
    run.one_pid = os.getpid()
    status = run.run(
        6,
        actor_time={"env": acting, "idle": 1 - acting},
        learner_time={"update": updating, "copy": fetching, "waiting": 1 - updating - fetching},
        learner={"fetch_s": fetching},
    )
    assert status["bottleneck"] == bottleneck
    assert f"{max(acting, updating, fetching):.0%} of the one process's time" in status["advice"]


def test_waiting_through_warm_up_is_not_held_against_the_actors(tmp_path):
    run = GeneratedRun(tmp_path)
    run.run(8, size=500, actor_time=actors(0), learner_time=learner(1), learner={"samples": 0})
    assert [run.run(1)["bottleneck"] for _ in range(3)] == [None, None, "learner"]


def test_an_ended_run_keeps_the_verdict_and_rates_of_its_working_life(tmp_path):
    run = GeneratedRun(tmp_path)
    run.run(15)
    run.actors_wanted, run.members = 0, [member for member in run.members if member.kind != "actor"]
    run.run(15, learner_time=learner(1), learner={"samples": 0})
    status = run.close()
    assert (status["bottleneck"], status["env_steps_per_s"], status["seconds"]) == ("learner", 200, 30)
    assert (status["shards"], status["learner"], len(status["last_seen"]["actors"])) == ([], None, 2)


def test_actors_that_have_no_place_are_the_remedy(tmp_path):
    run = GeneratedRun(tmp_path)
    run.actors_wanted = 5
    status = run.run(6, actor_time=actors(0), learner_time=learner(0.8))
    assert "Wait for the 3 actors yet to start" in status["advice"]
    assert (status["actors_alive"], status["actors_pending"]) == (2, 3)
