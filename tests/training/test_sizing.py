import numpy as np
import pytest

from qfleet import settings
from qfleet_core import sizing


@pytest.mark.parametrize(
    ("preset", "overrides", "envs"),
    [
        ("classic", {"actors.count": 1}, 16),
        ("classic", {"actors.count": 2}, 8),
        ("classic", {"actors.count": 6}, 3),
        ("classic", {"actors.count": 100}, 1),
        ("classic", {"actors.count": 6, "replay.samples_per_insert": 1}, 16),
        ("classic", {"actors.count": 6, "actors.envs_per_actor": 40}, 40),
        ("atari-cpu", {"actors.count": 2}, 16),
        ("atari-cpu", {"actors.count": 12}, 8),
        ("apex", {"actors.count": 360}, 16),
    ],
)
def test_actors_share_the_envs_that_a_ratio_can_use(preset, overrides, envs):
    settled = sizing.settle_counts(settings.load(preset, overrides), cores=2)
    assert settled.actors.envs_per_actor == sizing.envs_per_actor(settled) == envs


@pytest.mark.parametrize(
    ("rewards", "overrides", "weight"),
    [
        ([0, 0, 0, 1], {}, 1),
        ([0, 10, -70], {}, 50),
        ([0.02, 0.02], {}, 0.02),
        ([0, 0], {}, 1),
        ([10, -70], {"agent.loss": "huber"}, 1),
        ([10, -70], {"agent.clip_rewards": True}, 1),
        ([10, -70], {"demos.cql_weight": 3}, 3),
    ],
)
def test_the_offline_penalty_keeps_pace_with_the_gradient_that_rewards_give(rewards, overrides, weight):
    config = settings.load("classic", {"actors.count": 0, "demos.path": "log.npz"} | overrides)
    assert sizing.settle_offline(config, np.array(rewards, float)).demos.cql_weight == weight
