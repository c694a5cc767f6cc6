"""`qfleet record`, and reading back what it wrote."""

import os
import pty
import subprocess

import numpy as np
import pytest
from rigs import TOYS, configure, stored

from commands import QFLEET, metrics, qfleet
from qfleet import recording
from qfleet_core import datasets
from qfleet_core.errors import UsageError
from qfleet_core.items import replay_spec
from qfleet_learner.demos import demonstration_shard


def test_actions_are_saved_as_the_env_takes_them_and_noise_keeps_to_the_mask(tmp_path):
    config, spec = configure("Trap")
    teacher = recording.FunctionDemonstrator(lambda observation, mask: 1)
    steps, returns = recording.record(config, spec, teacher, tmp_path / "log.npz", episodes=20, epsilon=0.5)
    saved = np.load(tmp_path / "log.npz")
    assert (steps, set(saved["actions"])) == (60, {0, 1})
    assert returns == saved["actions"].reshape(20, 3).sum(axis=1).tolist()
    assert saved["next_observations"].tolist() == [1, 2, 3] * 20
    assert set(datasets.load(str(tmp_path / "log.npz"), spec).action) == {1, 2}


@pytest.mark.parametrize(
    ("function", "message"), [(lambda *_: -1, r"-1, where the env allows \[0, 1\]"), (None, "no action")]
)
def test_a_bad_policy_is_refused_and_leaves_the_old_file(tmp_path, function, message):
    (tmp_path / "log.npz").write_text("old")
    with pytest.raises(UsageError, match=message):
        recording.record(*configure("Trap"), recording.FunctionDemonstrator(function), tmp_path / "log.npz", episodes=1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_recorded_atari_stacks_come_back_byte_for_byte(tmp_path):
    overrides = {"demos.path": str(tmp_path / "log.npz"), "agent.n_step": 1, "eval.max_episode_steps": 20}
    config, spec = configure("ALE/Pong-v5", overrides)
    recording.record(config, spec, recording.FunctionDemonstrator(lambda _: 2), tmp_path / "log.npz", episodes=3)
    made = stored(demonstration_shard(config, spec, np.random.default_rng(0)), replay_spec(config, spec))
    saved = np.load(tmp_path / "log.npz")
    assert np.array_equal(made["observation:observation"], saved["observations"])
    assert np.array_equal(made["next_observation:observation"], saved["next_observations"])


def test_a_person_plays_at_the_keyboard_and_actors_wait_out_pretraining_on_it(tmp_path):
    ours, theirs = pty.openpty()
    command = [*QFLEET, "record", "classic", f"env.id={TOYS}:Trap", "--keyboard", "-o", tmp_path / "log.npz"]
    with subprocess.Popen(command, stdin=theirs, stderr=subprocess.PIPE, text=True) as process:
        keys = iter("2122\x1b")
        for line in process.stderr:
            if line.endswith("[12]\n"):
                os.write(ours, next(keys).encode())
    assert process.returncode == 0
    assert np.load(tmp_path / "log.npz")["actions"].tolist() == [1, 0, 1, 1]

    settings = [f"env.id={TOYS}:Trap", f"demos.path={tmp_path}/log.npz", "demos.pretrain_steps=500"]
    qfleet("train", "classic", *settings, "stop.learner_steps=400", "--local", "--run-dir", tmp_path / "run")
    assert (metrics(tmp_path / "run")[-1]["env_steps"], metrics(tmp_path / "run")[-1]["learner_steps"]) == (0, 400)
    qfleet("resume", tmp_path / "run", "stop.learner_steps=600", "--local")
    assert metrics(tmp_path / "run")[-1]["env_steps"] > 0
