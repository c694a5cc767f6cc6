"""Whole runs with the learner on a GPU."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from watching import restarts, status_when, training

from commands import QFLEET, qfleet

pytestmark = [pytest.mark.cuda, pytest.mark.ray]
EXAMPLES = Path(__file__).parents[2] / "examples"
NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
BRIEF = "actors.count=1", "replay.shards=2", "replay.min_size=1000", "replay.capacity=50000", "eval.episodes=0"


def status(run):
    return json.loads((run / "status.json").read_text())


def test_a_killed_learner_gets_the_gpu_back_and_its_run_goes_on_without_one(tmp_path):
    command = [*QFLEET, "train", "cartpole", *BRIEF[:-1], "stop.eval_return=null", "--run-dir", tmp_path]
    with subprocess.Popen(command) as process:
        try:
            os.kill(training(tmp_path)["learner"]["pid"], signal.SIGKILL)
            status_when(tmp_path, lambda s: restarts(s) == {"learner": 1})
            node = training(tmp_path)["nodes"][0]
            assert node["gpu_bytes"]
            assert 0 <= node["gpu_busy"] <= 1
        finally:
            process.terminate()
    steps = status(tmp_path)["learner_steps"] + 20
    qfleet("resume", tmp_path, f"stop.learner_steps={steps}", "--local", env=NO_GPU)
    assert status(tmp_path)["learner_steps"] == steps


@pytest.mark.parametrize("preset", ["atari-cpu", "dqn", "apex", "rainbow", "btr", "r2d2"])
def test_an_atari_preset_trains_on_a_gpu_and_is_scored_without_one(tmp_path, preset):
    settings = "learner.device=cuda", "stop.learner_steps=20", "eval.max_episode_steps=50"
    qfleet("train", preset, *BRIEF, *settings, "--run-dir", tmp_path)
    assert status(tmp_path)["learner_steps"] == 20
    assert json.loads(qfleet("eval", tmp_path, "--episodes", 2, "--json", env=NO_GPU).stdout)["mean_return"] >= 0


def test_demonstrations_are_mixed_into_batches_on_a_gpu(tmp_path):
    log, run = tmp_path / "log.npz", tmp_path / "run"
    qfleet("record", "cartpole", "--policy", f"{EXAMPLES}/teachers.py:cartpole", "--episodes", 5, "-o", log)
    settings = f"demos.path={log}", "demos.pretrain_steps=300", "learner.device=cuda", "stop.eval_return=300"
    qfleet("train", "cartpole", *BRIEF[:-1], *settings, "stop.seconds=100", "--run-dir", run)
    assert status(run)["best_return"] >= 300
