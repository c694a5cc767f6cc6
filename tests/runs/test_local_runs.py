"""Whole runs in this process: stop conditions, repeatability, resume and a full disk."""

import os
import shutil
import socket
import time

import numpy as np
import pytest

from commands import metrics
from in_process import supervise
from qfleet import Run, RunFailed, UsageError, preparing, settings
from qfleet.storage import checkpoints, snapshots
from qfleet.storage.rundir import RunDir
from qfleet.supervision import shipping
from qfleet.supervision.session import Launch, locked

SMALL = {
    "env.id": "CartPole-v1",
    "network.hidden": [16],
    "actors.count": 2,
    "actors.envs_per_actor": 4,
    "replay.shards": 2,
    "replay.min_size": 200,
    "replay.samples_per_insert": 4,
    "learner.batch_size": 32,
    "eval.episodes": 2,
    "stop.env_steps": 2000,
    "monitoring.dashboard": False,
    "monitoring.tensorboard": False,
}


def prepare(path, **launch):
    return preparing.new_run(SMALL, None, path, Launch(time.time(), **launch))


def train(path, changes=None):
    return supervise(
        preparing.new_run(SMALL, changes, path, Launch(time.time(), local=True)), Launch(time.time(), local=True)
    )


def prepare_resume(run, changes):
    return preparing.resumed_run(run.path, changes, Launch(time.time(), local=True))


def resume(run, changes):
    return supervise(prepare_resume(run, changes), Launch(time.time(), local=True))


def state_of(run):
    return {name: array.tobytes() for name, array in checkpoints.load(run).learner.arrays.items()}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return train(tmp_path_factory.mktemp("original"))


@pytest.fixture
def run(original, tmp_path):
    return RunDir(shutil.copytree(original.path, tmp_path / "copy"))


def test_a_run_stops_at_its_env_steps_with_every_step_in_replay_and_its_last_weights_scored(original):
    status = Run(original.path).status()
    assert (status.state, status.reason) == ("finished", "Reached stop.env_steps 2000")
    assert 2000 <= status.env_steps < 2000 + 2 * 4
    assert status.details["totals"]["shard.inserted_steps"] == status.env_steps
    assert status.samples == 32 * status.learner_steps == 32 * checkpoints.load(original).learner_steps
    assert status.eval_return == checkpoints.load(original).progress.eval_return > 0


def test_a_run_stops_at_exactly_its_learner_steps(tmp_path):
    assert checkpoints.load(train(tmp_path, {"stop.learner_steps": 37})).learner_steps == 37


def test_a_budget_spent_before_the_first_update_still_leaves_a_policy(tmp_path):
    run = train(tmp_path, {"stop.env_steps": 120, "replay.min_size": 64, "replay.shards": 1})
    assert checkpoints.load(run).weights()


def test_a_run_stops_at_its_seconds(tmp_path):
    status = Run(train(tmp_path, {"stop.seconds": 0.5, "stop.env_steps": None}).path).status()
    assert status.reason == "Reached stop.seconds 0.5"
    assert status.seconds >= 0.5


def test_the_weights_that_reach_the_mark_are_the_policy(tmp_path):
    run = train(tmp_path, {"stop.eval_return": 5, "eval.confirm_episodes": 2, "stop.env_steps": None})
    latest, best = checkpoints.load(run), checkpoints.load(run, "best")
    assert Run(run.path).status().reason.startswith("Reached stop.eval_return")
    assert latest.weights().version == best.weights().version
    assert all(np.array_equal(array, best.weights().arrays[name]) for name, array in latest.weights().arrays.items())


def test_a_seed_fixes_the_result_however_often_it_is_saved(original, tmp_path):
    again = train(tmp_path / "again", {"checkpoint.every_s": 0.01, "checkpoint.replay_every_s": 0.05})
    assert state_of(again) == state_of(original)
    assert Run(again.path).status().eval_return == Run(original.path).status().eval_return
    assert state_of(train(tmp_path / "other", {"seed": 1})) != state_of(original)


def test_a_resume_that_makes_no_update_saves_the_very_same_state(original, run):
    resume(run, {"stop.env_steps": 4000, "replay.min_size": 10_000})
    assert Run(run.path).status().env_steps >= 4000
    assert state_of(run) == state_of(original)


def test_resume_goes_on_with_counters_schedules_and_replay_in_other_actor_and_shard_counts(run):
    before = Run(run.path).status()
    after = Run(resume(run, {"stop.env_steps": 3000, "actors.count": 3, "replay.shards": 3}).path).status()
    totals = after.details["totals"]
    assert totals["shard.restored_steps"] == before.env_steps
    assert after.replay_size == after.env_steps >= 3000
    assert len(snapshots.files_of(snapshots.newest(run))) == 3
    assert checkpoints.load(run).learner.arrays["optimizer/count"] == after.learner_steps > before.learner_steps
    assert (after.samples - before.samples) / (after.env_steps - before.env_steps) > 3  # no second warm-up
    for axis in "seconds", "env_steps", "samples":
        assert (values := [row[axis] for row in metrics(run.path)]) == sorted(values)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, "has reached stop.env_steps 2000; to go on, raise it"),
        ({"network.hidden": [8]}, "network.hidden cannot change on resume"),
        ({"learner.optimizer": "rmsprop"}, "learner.optimizer cannot change on resume"),
        ({"env.id": "Acrobot-v1"}, "other spaces"),
        ({"agent.gamma": 0.5, "stop.env_steps": 3000}, "agent.gamma cannot change.*remove .*replay-"),
        ({"preset": "recurrent"}, "preset has no effect"),
    ],
)
def test_a_resume_that_cannot_work_is_refused_and_changes_nothing(run, changes, message):
    before = run.config_file.read_bytes(), run.status_file.read_bytes()
    with pytest.raises(UsageError, match=message):
        prepare_resume(run, changes)
    assert (run.config_file.read_bytes(), run.status_file.read_bytes()) == before


def test_a_missing_checkpoint_is_never_a_fresh_start(run):
    checkpoints.path_of(run, "latest").unlink()
    with pytest.raises(UsageError, match="has no latest checkpoint"):
        prepare_resume(run, {"stop.env_steps": 3000})


def test_a_file_that_a_run_would_take_for_its_own_is_left_alone(tmp_path):
    (tmp_path / "stop").write_text("mine")
    with pytest.raises(UsageError, match="holds a stop"):
        prepare(tmp_path)
    assert (tmp_path / "stop").read_text() == "mine"


def test_a_directory_takes_one_run_and_one_supervisor(run):
    with pytest.raises(UsageError, match="already holds a run; go on with `qfleet resume"):
        prepare(run.path)
    with locked(run), pytest.raises(UsageError, match="already being run"):
        prepare_resume(run, {"stop.env_steps": 3000})


def test_where_nothing_can_be_saved_the_run_says_so_and_what_was_saved_before_resumes(original, run):
    prepare_resume(run, {"stop.env_steps": 3000})
    with pytest.MonkeyPatch.context() as patch, pytest.raises(RunFailed, match="last checkpoint could not be saved"):
        patch.setattr(os, "fsync", _full_for_saves)
        supervise(run, Launch(time.time(), local=True))
    assert state_of(run) == state_of(original)
    totals = Run(resume(run, {}).path).status().details["totals"]
    assert totals["shard.restored_steps"] == Run(original.path).status().env_steps
    assert (steps := [row["env_steps"] for row in metrics(run.path)]) == sorted(steps)


def _full_for_saves(descriptor):
    raise OSError(28, "No space left on device")


def test_an_address_that_cannot_work_is_refused_before_a_run_is_made(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        for address, message in (
            (f"127.0.0.1:{port}", "no Ray cluster answers"),
            (f"ray://127.0.0.1:{port}", "HOST:PORT"),
        ):
            with pytest.raises(UsageError, match=message):
                prepare(tmp_path / "run", address=address)
    assert not (tmp_path / "run").exists()


def test_a_run_is_not_kept_where_ray_will_delete_it(tmp_path):
    with pytest.raises(UsageError, match="give an absolute --run-dir"):
        prepare(tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1/runs/a", address="auto")


def test_code_goes_to_every_role_that_runs_it_and_demonstrations_of_any_size_to_the_learner(tmp_path, monkeypatch):
    monkeypatch.setattr(shipping, "MAX_CODE_BYTES", 50)
    monkeypatch.setattr(shipping, "CHUNK_BYTES", 64)
    files = {"sim/__init__.py": b"", "sim/env.py": b"env", "net.py": b"net", "map.csv": b"1,2", "log/a/b": bytes(200)}
    for name, content in (files | {"secret.txt": b"stays"}).items():
        (tmp_path / "own" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "own" / name).write_bytes(content)
    given = {"env.id": f"{tmp_path}/own/sim/env.py:Env", "env.files": ["*.csv"], "demos.path": f"{tmp_path}/own/log"}
    parcels = shipping.pack(config := settings.load(given), bytes.hex)
    assert {kind: len(parcel) for kind, parcel in parcels.items()} == {
        "shard": 0,
        "actor": 4,
        "evaluator": 4,
        "learner": 5,
    }
    moved = shipping.unpack(parcels["learner"], bytes.fromhex, tmp_path / "node", config)
    copy = tmp_path / "node" / tmp_path.relative_to("/") / "own"
    assert {name: (copy / name).read_bytes() for name in files} == files
    assert (moved.env.id, moved.demos.path) == (f"{copy}/sim/env.py:Env", f"{copy}/log")
    for patterns, message in (["log/a/*"], "over the limit"), (["*.json"], "matches no file"):
        with pytest.raises(UsageError, match=message):
            shipping.code_files(settings.load(given | {"env.files": patterns}))
