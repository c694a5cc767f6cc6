"""Runs and commands in the test's own process, which saves importing torch for each."""

import sys
import time
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from in_process import supervise
from qfleet import cli, preparing
from qfleet.storage import checkpoints
from qfleet.supervision import session
from qfleet_core.networks import build_network
from qfleet_core.records import Version, Weights

EXAMPLES = Path(__file__).parents[2] / "examples"
ENVS = Path(__file__).with_name("usage_envs.py")
QUIET = {
    "monitoring.dashboard": False,
    "monitoring.tensorboard": False,
    "checkpoint.replay": False,
    "learner.threads": 1,
}
BRIEF = QUIET | {
    "replay.min_size": 64,
    "replay.samples_per_insert": 8,
    "learner.batch_size": 32,
    "actors.envs_per_actor": 4,
    "eval.episodes": 2,
    "stop.env_steps": 200,
}


def prepared(path, source, overrides=None):
    launch = session.Launch(time.time(), local=True)
    return preparing.new_run(source, overrides, path, launch), launch


def trained(path, source, overrides):
    supervise(*prepared(path, source, overrides))
    return path


def resumed(path, overrides):
    launch = session.Launch(time.time(), local=True)
    supervise(preparing.resumed_run(path, overrides, launch), launch)


def untrained(path, source, overrides=None):
    """A run whose policy is a fresh network."""
    run, _ = prepared(path, source, overrides)
    start = checkpoints.load(run)
    torch.manual_seed(start.config.seed)
    state = build_network(start.config.network, start.spec).state_dict()
    weights = Weights(Version(0, 1), {name: tensor.contiguous().numpy() for name, tensor in state.items()})
    checkpoints.save(run, "latest", checkpoints.Checkpoint(start.config, start.spec, start.progress, policy=weights))
    return path


def command(capsys, *arguments, expect=0):
    """What the command printed: to standard output if it succeeded, and otherwise to standard error."""
    with mock.patch.object(sys, "argv", ["qfleet", *map(str, arguments)]), pytest.raises(SystemExit) as ended:
        cli.main()
    printed = capsys.readouterr()
    assert ended.value.code == expect, printed
    return printed.err if expect else printed.out


def optimal_values(transitions, gamma, policy=None):
    """Value iteration; with a policy, that policy's own values."""
    outcomes = [(s, a, *outcome) for s, actions in transitions.items() for a in actions for outcome in actions[a]]
    state, action, probability, following, reward, ended = map(np.array, zip(*outcomes, strict=True))
    values = np.zeros(len(transitions))
    for _ in range(2000):
        q = np.zeros((len(values), 4))
        np.add.at(q, (state, action), probability * (reward + gamma * ~ended * values[following]))
        values = q.max(axis=1) if policy is None else q[np.arange(len(q)), policy]
    return values
