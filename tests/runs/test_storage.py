"""Checkpoints and replay snapshots on disk, and the keeper that writes them."""

import contextlib
import errno
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy

from commands import poll
from qfleet.storage import checkpoints, snapshots
from qfleet.storage.checkpoints import Checkpoint, Progress
from qfleet.storage.rundir import RunDir
from qfleet.supervision.fleet import Pulse
from qfleet.supervision.keeper import Keeper
from qfleet.supervision.local import DirectConnections
from qfleet.supervision.roster import Member
from qfleet_core.config import Config
from qfleet_core.errors import UsageError
from qfleet_core.records import LearnerState, Report, Version, Weights
from qfleet_core.specs import EnvSpec
from qfleet_replay.calls import NotYet, Unreachable
from qfleet_replay.shard import Shard
from replay.replay_samples import SPEC, numbered, stored_numbers, stored_priorities

CONFIG = Config.model_validate({"env": {"id": "any"}, "replay": {"shards": 1}})
START = Checkpoint(CONFIG, EnvSpec((), 2), Progress())
SAVE_FOR_GOOD = """
import dataclasses, pathlib, sys
from qfleet.storage import checkpoints, rundir
run = rundir.RunDir(pathlib.Path(sys.argv[1]))
saved = checkpoints.load(run)
for step in range(2, 2000):
    saved.learner.arrays["online/w"][:] = step
    checkpoints.save(run, "latest", dataclasses.replace(saved, learner=type(saved.learner)(step, saved.learner.arrays)))
"""


@pytest.fixture
def run(tmp_path):
    RunDir(tmp_path).checkpoints.mkdir()
    return RunDir(tmp_path)


def at_step(step, size=4):
    return replace(START, learner=LearnerState(step, {"online/w": np.full(size, step, np.float32)}))


def shards(count, capacity=1000):
    return [Shard(SPEC, capacity=capacity, samples_per_insert=1.0, priority_exponent=0.5) for _ in range(count)]


def filled(count):
    """Items 0 to 119, each with its number plus one as its priority."""
    made = [Shard(SPEC, capacity=1000, priority_exponent=0.5) for _ in range(count)]
    for turn, first in enumerate(range(0, 120, 10)):
        made[turn % count].insert(numbered(first, 10, np.arange(first, first + 10) + 1.0), "writer", turn)
    return made


def no_space(*arguments):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_a_checkpoint_keeps_values_whatever_their_layout_in_memory(run):
    arrays = {"online/conv": np.arange(24.0).reshape(2, 3, 4).transpose(0, 2, 1), "optimizer/count": np.array(7.0)}
    progress = Progress(12.5, {"actor.env_steps": 640}, launches=5, best_return=-3.0)
    checkpoints.save(run, "latest", replace(START, progress=progress, learner=LearnerState(7, arrays)))
    loaded = checkpoints.load(run)
    assert (loaded.learner_steps, loaded.progress, loaded.config) == (7, progress, CONFIG)
    assert {k: a.tolist() for k, a in loaded.learner.arrays.items()} == {k: a.tolist() for k, a in arrays.items()}


def test_a_kill_in_the_middle_of_a_checkpoint_leaves_a_whole_one(run):
    checkpoints.save(run, "latest", at_step(1, size=1 << 22))
    with subprocess.Popen([sys.executable, "-c", SAVE_FOR_GOOD, run.path]) as saver:

        def caught_writing():
            saver.send_signal(signal.SIGCONT)
            poll(lambda: any(run.checkpoints.glob(".*.partial")))
            saver.send_signal(signal.SIGSTOP)
            os.waitpid(saver.pid, os.WUNTRACED)
            return any(run.checkpoints.glob(".*.partial"))

        poll(caught_writing)
        saver.kill()
    state = checkpoints.load(run).learner
    assert np.unique(state.arrays["online/w"]).tolist() == [state.learner_steps]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda whole: whole[:-3], "cut short"),
        (lambda whole: b"", "cut short"),
        (lambda whole: pickle.dumps({"weights": [1.0]}), "not a qfleet checkpoint"),
        (lambda whole: safetensors.numpy.save({"w": np.ones(3)}), "not a qfleet checkpoint"),
        (lambda whole: whole.replace(rb"\"format\":1", rb"\"format\":9"), "has format 9"),
        (lambda whole: whole[:-1] + bytes([whole[-1] ^ 1]), "damaged"),
    ],
)
def test_a_cut_damaged_or_foreign_checkpoint_is_a_clear_error(run, spoil, message):
    checkpoints.save(run, "latest", at_step(1))
    path = checkpoints.path_of(run, "latest")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(UsageError, match=message):
        checkpoints.load(run)


def test_a_resumed_run_knows_of_a_best_policy_saved_after_its_checkpoint(run):
    checkpoints.save(run, "latest", replace(at_step(1), progress=Progress(best_return=10.0)))
    best = replace(START, progress=Progress(best_return=400.0), policy=Weights(Version(0, 9), {"w": np.ones(1)}))
    checkpoints.save(run, "best", best)
    assert checkpoints.load_start(run).progress.best_return == 400


@pytest.mark.parametrize(("before", "after"), [(1, 1), (2, 2), (1, 3), (3, 2), (4, 1)])
def test_a_snapshot_restores_every_item_and_priority_into_any_number_of_shards(run, before, after):
    snapshots.save(run, filled(before))
    restored = shards(after)
    for index, shard in enumerate(restored):
        assert snapshots.restore(snapshots.newest(run), shard, index=index, count=after, capacity=1000) == 0
        assert stored_numbers(shard) == sorted(stored_numbers(shard))
        assert stored_priorities(shard) == pytest.approx([number + 1 for number in stored_numbers(shard)])
        assert len(stored_numbers(shard)) == 120 // after
        assert isinstance(shard.sample(1), NotYet)  # restored steps earn no samples
    assert sorted(number for shard in restored for number in stored_numbers(shard)) == list(range(120))


def test_a_smaller_replay_keeps_the_newest_steps(run):
    snapshots.save(run, filled(2))
    (shard,) = shards(1, capacity=30)
    snapshots.restore(snapshots.newest(run), shard, index=0, count=1, capacity=30)
    assert stored_numbers(shard) == list(range(90, 120))


def test_only_the_newest_whole_snapshot_is_kept_and_a_failed_one_replaces_nothing(run, monkeypatch):
    (run.checkpoints / "replay-notes").mkdir()
    snapshots.save(run, filled(1))
    snapshots.save(run, filled(2))
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match="No space"):
        snapshots.save(run, filled(3))
    assert sorted(path.name for path in run.checkpoints.iterdir()) == ["replay-00000002", "replay-notes"]
    assert len(snapshots.files_of(snapshots.newest(run))) == 2


@pytest.mark.parametrize(
    "spoil",
    [lambda whole: whole[:-1], lambda whole: whole[:-1] + bytes([whole[-1] ^ 1]), lambda whole: bytes(len(whole))],
)
def test_a_damaged_snapshot_is_a_clear_error(run, spoil):
    snapshots.save(run, filled(1))
    (file,) = snapshots.files_of(snapshots.newest(run))
    file.write_bytes(spoil(file.read_bytes()))
    with pytest.raises(UsageError, match="is damaged; remove"):
        snapshots.restore(snapshots.newest(run), shards(1)[0], index=0, count=1, capacity=1000)


@contextlib.contextmanager
def keeping(run, shard):
    fleet = SimpleNamespace(in_process=False, connections=lambda: DirectConnections({"shard": shard}))
    with contextlib.closing(Keeper(run, CONFIG, at_step(1), fleet, lambda kind, text: None)) as keeper:
        yield keeper


def learner_giving(state):
    return Member("learner", 0, "learner", SimpleNamespace(learner_state=lambda: state), 0, Pulse(Report()))


def test_a_slow_snapshot_holds_up_neither_the_supervisor_nor_a_checkpoint(run):
    release, (shard,), state = threading.Event(), filled(1), Future()
    state.set_result(at_step(5).learner)
    with keeping(run, SimpleNamespace(dump=lambda start: release.wait(60) and shard.dump(start))) as keeper:
        keeper.snapshot(("shard",))
        keeper.checkpoint(learner_giving(state), Progress())
        keeper.tick()
        poll(checkpoints.path_of(run, "latest").exists)
        assert (checkpoints.load(run).learner_steps, snapshots.newest(run)) == (5, None)
        release.set()
        assert poll(lambda: snapshots.newest(run))


def test_a_learner_that_never_answers_leaves_its_last_state_standing(run):
    with keeping(run, None) as keeper:
        keeper.checkpoint(learner_giving(Future()), Progress(seconds=9))
        keeper.stop_waiting()
    assert (checkpoints.load(run).learner_steps, checkpoints.load(run).progress.seconds) == (1, 9)


def test_a_restore_that_is_cut_off_goes_on_and_the_shard_serves_only_once_it_is_whole(run):
    snapshots.save(run, filled(1))
    (shard,), answers = shards(1), iter([True] * 5 + [False] + [True] * 12)

    def insert(*arguments):
        shard.insert(*arguments)
        if not next(answers):
            raise Unreachable

    member = Member("shard", 0, "shard 0", None, 0, report=Report(address="shard"))
    with keeping(run, SimpleNamespace(insert=insert)) as keeper:
        assert poll(lambda: keeper.serving([member])) == ("shard",)
    assert stored_numbers(shard) == list(range(120))
