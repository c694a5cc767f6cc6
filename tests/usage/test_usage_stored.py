"""What each format's first version wrote. These files are never rewritten: a new format adds its own."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from usage_kit import command, resumed, trained

import qfleet
from commands import metrics

STORED = Path(__file__).with_name("stored")


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(STORED / "run-1", tmp_path / "run")


def test_a_stored_run_shows_its_status_and_its_policy_acts_as_it_did(run, capsys):
    assert "finished" in command(capsys, "status", run)
    with np.load(STORED / "demos-1.npz") as played:
        policy = qfleet.load_policy(run)
        assert [policy.act(observation) for observation in played["observations"]] == played["actions"].tolist()
    assert qfleet.evaluate(run, episodes=1, checkpoint="best")["mean_return"] > 0


def test_a_stored_run_resumes_with_its_replay_and_its_history(run):
    before, rows = qfleet.Run(run).status(), metrics(run)
    resumed(run, {"stop.env_steps": 400})
    after = qfleet.Run(run).status()
    assert (after.env_steps, after.replay_size) == (400, 400)
    assert after.learner_steps > before.learner_steps > 0
    assert metrics(run)[0] == rows[0]


def test_stored_demonstrations_are_learned_from(run, tmp_path):
    offline = {"demos.path": str(STORED / "demos-1.npz"), "actors.count": 0, "stop.learner_steps": 5}
    assert qfleet.Run(trained(tmp_path / "offline", run / "config.yaml", offline)).status().learner_steps == 5
