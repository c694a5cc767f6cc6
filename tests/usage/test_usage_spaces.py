"""Whatever an env's spaces are, the right numbers reach the network and only valid actions reach the env."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from usage_envs import BITS
from usage_kit import BRIEF, ENVS, trained, untrained

import qfleet
from commands import metrics
from qfleet_actor.making import describe_env, make_envs
from qfleet_core import spaces
from qfleet_core.config import EnvConfig
from qfleet_core.encoders import Numbers
from qfleet_core.specs import OBSERVATION

KINDS = [kind for kind in BITS if kind not in ("overflowing", "misshapen", "outside", "text", "sequence", "graph")]


def env(name, **kwargs):
    return {"env": {"id": f"{ENVS}:{name}", "kwargs": kwargs}}


@pytest.mark.parametrize("kind", KINDS)
def test_one_bit_in_any_space_is_learned_and_acted_on_with_offset_actions(kind, tmp_path):
    run = trained(tmp_path, env("Bit", kind=kind), BRIEF | {"stop.env_steps": 400})
    policy, show = qfleet.load_policy(run), BITS[kind][1]
    assert [policy.act(show(bit)) for bit in (0, 1)] == [-1, 1]
    assert policy.q_values(show(1)) == pytest.approx([0, 0, 1], abs=0.2)
    assert qfleet.Run(run).status().eval_return == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_space_survives_a_checkpoint(kind):
    assert spaces.rebuild(spaces.describe(BITS[kind][0])) == BITS[kind][0]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (env("Bit", kind="text"), "has a Text at note"),
        (env("Bit", kind="sequence"), "has a Sequence"),
        (env("Bit", kind="graph"), "has a Graph"),
        (env("Bit", kind="overflowing"), "holds 300, which its space's uint8 cannot"),
        (env("Bit", kind="misshapen"), r"shape \(1,\), and its space has \(3,\)"),
        (env("Bit", kind="outside"), "observation 2 is outside"),
        ({"env.id": "Pendulum-v1"}, "action space is Box.*DiscretizeAction"),
        (env("Bit") | {"env.log_info": ["note"]}, "note, which is 'text' and not a number"),
    ],
)
def test_what_cannot_be_learned_from_is_refused_by_name_before_anything_starts(config, message, tmp_path):
    with pytest.raises(qfleet.UsageError, match=message):
        qfleet.start(config, run_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("shape", "pixel", "cell"),
    [
        ((60, 80, 3), (9, 70, 2), (2, 17)),
        ((3, 60, 80), (2, 9, 70), (2, 17)),
        ((84, 84), (9, 70), (2, 17)),
        ((7, 7, 3), (1, 5, 2), (1, 5)),
    ],
)
def test_a_marked_pixel_reaches_the_first_convolution_in_its_place(shape, pixel, cell, tmp_path):
    policy = qfleet.load_policy(untrained(tmp_path, env("Picture", shape=shape), {"replay.capacity": 10_000}))
    first = next(layer for layer in policy.predictor.network.modules() if isinstance(layer, torch.nn.Conv2d))
    following = [layer for layer in policy.predictor.network.modules() if isinstance(layer, torch.nn.Conv2d)][1:]
    seen = []
    (following[0] if following else first).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    picture = np.zeros(shape, np.uint8)
    blank = policy.q_values(picture)
    picture[pixel] = 255
    assert (policy.q_values(picture) != blank).any()
    assert (seen[1] != seen[0])[0].any(dim=0).nonzero().tolist() == [list(cell)]


def test_envs_that_share_one_array_give_the_same_steps_as_envs_that_copy():
    def played(reuse):
        config, spec = describe_env(EnvConfig(id=f"{ENVS}:Counting", kwargs={"reuse": reuse}))
        envs = make_envs(config, spec, 2, np.random.default_rng(0))
        first, steps = envs.reset(), [envs.step(np.zeros(2, int)) for _ in range(3)]
        return np.array([arrays[OBSERVATION] for arrays in (first, *(s.observation for s in steps), steps[-1].final)])

    reused = played(True)
    assert reused[:, 0, 0].tolist() == [0, 1, 2, 0, 3]
    assert (reused == played(False)).all()


def test_the_mask_governs_random_greedy_and_target_choices(tmp_path):
    overrides = BRIEF | {"agent.n_step": 1, "agent.gamma": 1, "stop.env_steps": 1000, "learner.target_every": 10}
    policy = qfleet.load_policy(trained(tmp_path, env("Forbidden"), overrides))
    assert policy.q_values(0, [1, 1, 0]) == pytest.approx([1, 2, -np.inf], abs=0.15)  # unmasked targets give 2, 2
    assert (policy.act(1, [1, 1, 1]), policy.act(1, [1, 0, 0])) == (2, 0)
    assert np.isfinite(policy.q_values(2, [0, 0, 0])).all()
    with pytest.warns(UserWarning, match="forbidden action"):
        policy.act(1)


def test_an_observed_mask_survives_a_wrapper_that_flattens_it_away(tmp_path):
    wrappers = {"env.wrappers": ["FlattenObservation", f"{ENVS}:Doubled"]}
    run = trained(tmp_path, env("Forbidden", observed=True), BRIEF | wrappers)
    assert qfleet.load_policy(run).spec.mask_source == "info"
    assert set(qfleet.evaluate(run, episodes=4)["returns"]) <= {2, 4}


def test_a_network_of_ones_own_gets_nested_observations_and_its_arguments(tmp_path):
    network = {"network.name": f"{ENVS}:Net", "network.kwargs.width": 5}
    policy = qfleet.load_policy(trained(tmp_path, env("Forbidden", observed=True), BRIEF | network))
    assert sum(parameter.numel() for parameter in policy.predictor.network.parameters()) == 3 * 5 + 5 * 3 + 3
    assert policy.act({"step": 1, "action_mask": [0, 1, 0]}) == 1


@pytest.mark.parametrize(
    "network", [{"name": "table"}, {"name": "linear"}, {"head": "categorical", "noisy": True}, {"head": "quantile"}]
)
def test_a_traced_policy_and_its_copy_give_the_networks_own_values(network, tmp_path):
    policy = qfleet.load_policy(trained(tmp_path, env("Forbidden") | {"network": network}, BRIEF))
    for step, mask in (0, [1, 1, 0]), (1, [1, 0, 1]), (1, None), (0, None):
        arrays = {name: array[None] for name, array in spaces.to_arrays(policy.spec, step, mask).items()}
        expected = pytest.approx(policy.predictor.q_values(arrays)[0], abs=1e-5)
        assert policy.q_values(step, mask) == expected
    assert copy.deepcopy(policy).q_values(0) == expected


def test_many_numbers_are_squashed_as_a_few_are():
    numbers = torch.tensor([0, 1e-3, -0.5, 7, -3e4, 1e30, -1e30]).repeat(500, 1)
    encoder = Numbers(next(iter(spaces.leaves_of(Box(-np.inf, np.inf, (7,))))))
    for rows in 1, 500:
        torch.testing.assert_close(encoder(numbers[:rows], torch.float32), numbers[:rows].asinh())


def test_numbers_in_info_reach_the_metrics(tmp_path):
    run = trained(tmp_path, env("Bit"), BRIEF | {"env.log_info": ["cost"]})
    assert 2.5 in [value for line in metrics(run) for key, value in line.items() if key.endswith("cost")]


@pytest.mark.parametrize(
    ("observation", "mask", "message"),
    [
        (np.zeros((2, 4)), None, r"shape \(2, 4\)"),
        ((np.zeros(4), {}), None, "expected one observation"),
        (np.zeros(4), [1, 1, 1], "each of 2 actions"),
        (np.full(4, np.nan), None, "finite"),
    ],
)
def test_a_policy_refuses_what_is_not_one_observation(observation, mask, message, tmp_path):
    with pytest.raises(qfleet.UsageError, match=message):
        qfleet.load_policy(untrained(tmp_path, "cartpole")).act(observation, mask)
