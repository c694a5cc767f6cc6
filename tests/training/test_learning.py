"""An actor, a shard and a learner together, on tasks whose values are known."""

import numpy as np
import pytest
import torch
from rigs import configure, learn

from qfleet_core.errors import NotFinite

STATE = {"observation": np.zeros(1, np.int64)}
QUICK = {
    "agent.gamma": 0.9,
    "actors.envs_per_actor": 16,
    "replay": {"samples_per_insert": 64, "min_size": 1000, "priority_exponent": 0},
    "learner": {"batch_size": 64, "target_every": 5, "final_learning_rate": 1e-4, "decay_steps": 600},
}
TABLE = QUICK | {"network.name": "table", "learner.learning_rate": 0.2}
COIN = QUICK | {"network.hidden": [32, 32], "learner.learning_rate": 0.01, "env.kwargs.length": 1}


@pytest.mark.parametrize(
    ("length", "terminated", "truncated", "value"), [(5, False, True, 10), (1, True, False, 1), (1, True, True, 1)]
)
def test_only_termination_zeroes_the_bootstrap(length, terminated, truncated, value):
    flags = {"env.kwargs": {"length": length, "terminated": terminated, "truncated": truncated}, "agent.n_step": 1}
    assert learn(*configure("OneState", TABLE | flags), 600).q_values(STATE) == pytest.approx(value, rel=0.04)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_short_run_with_the_prefetching_threads_learns(device):
    predictor = learn(*configure("OneState", TABLE | {"learner.device": device}), 600, threaded=True)
    assert predictor.q_values(STATE) == pytest.approx(10, rel=0.04)


def test_rescaled_values_are_reported_on_their_true_scale():
    overrides = TABLE | {"network.value_rescaling": True, "env.kwargs.rewards": [10]}
    assert learn(*configure("OneState", overrides), 600).q_values(STATE) == pytest.approx(100, rel=0.04)


def test_masks_govern_acting_and_targets():
    predictor = learn(*configure("Trap", TABLE | {"agent.n_step": 1}), 600)
    q = predictor.q_values({"observation": np.arange(3), "action_mask": np.tile([False, True, True], (3, 1))})
    assert q[:, 1:] == pytest.approx(np.array([[1.71, 2.71], [0.9, 1.9], [0, 1]]), abs=0.02)


def two_valued(network):
    env = {"env.kwargs.rewards": [-6, 4, 4, 4], "env.kwargs.terminated": True}
    learned = learn(*configure("OneState", COIN | env | {"network": network}), 600).network
    return learned.head, learned.features({"observation": torch.zeros(1, dtype=torch.int64)})


def test_a_categorical_head_recovers_a_two_valued_return():
    head, features = two_valued({"head": "categorical", "atoms": 21})
    probabilities = head.log_probabilities(features).exp()[0].numpy()
    assert probabilities[:, [4, 14]] == pytest.approx(np.array([[0.25, 0.75]] * 2), abs=0.05)


def test_a_quantile_head_recovers_a_two_valued_return():
    head, features = two_valued({"head": "quantile"})
    quantiles = head.quantiles(features, torch.tensor([[0.05, 0.12, 0.5, 0.9]]))[0].numpy()
    assert quantiles == pytest.approx(np.array([[-6, -6, 4, 4]] * 2), abs=0.8)  # Huber's loss pulls them in a little


def test_a_diverging_loss_stops_the_learner_by_name():
    with pytest.raises(NotFinite, match="diverged"):
        learn(*configure("OneState", TABLE | {"env.kwargs.rewards": [1e30]}), 600)
