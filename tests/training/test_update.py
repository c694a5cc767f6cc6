"""The fast update against plain torch, and what must survive a checkpoint."""

import copy

import numpy as np
import pytest
import torch
from rigs import act, as_batch, configure, random_weights
from torch.nn import functional

from qfleet_core.config import NetworkConfig
from qfleet_core.layers import Linear, NoisyLinear
from qfleet_core.networks import build_network, encoder_for
from qfleet_core.predictor import Predictor
from qfleet_core.specs import Field, Leaf
from qfleet_learner import batches
from qfleet_learner.batches import WEIGHT, stacks
from qfleet_learner.devices import choose_device
from qfleet_learner.losses import losses_of
from qfleet_learner.update import Update

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
RECURRENT = {"network.memory": 8, "agent": {"sequence_length": 4, "burn_in": 2, "n_step": 2}}
AGENTS = {
    "plain": {},
    "rmsprop": {"learner": {"optimizer": "rmsprop", "final_learning_rate": 1e-5, "decay_steps": 10}},
    "rainbow": {"network": {"head": "categorical", "noisy": True}},
    "btr": {"network": {"head": "quantile", "noisy": True}, "agent.munchausen": True},
    "r2d2": RECURRENT | {"network.value_rescaling": True},
    "recurrent quantile": RECURRENT | {"network.head": "quantile", "agent.munchausen": True},
}


@pytest.fixture(scope="module")
def pong():
    return as_batch(act(*configure("ALE/Pong-v5", {"actors.envs_per_actor": 1}), 48)[0])


def plain_updates(network, batch, count, *, huber):
    """Double DQN as a textbook has it. Returns the last TD errors."""
    optimizer = torch.optim.Adam(network.parameters(), 1e-4, eps=1e-5)
    now, after, rows = stacks(batch, "observation"), stacks(batch, "next_observation"), range(len(batch["action"]))
    for step in range(count):
        if step % 3 == 0:
            target = copy.deepcopy(network)
        with torch.no_grad():
            goal = batch["reward"] + batch["discount"] * target(after)[0][rows, network(after)[0].argmax(dim=1)]
        error = goal - network(now)[0][rows, batch["action"].long()]
        loss = torch.where(error.abs() > 1, error.abs() - 0.5, error**2 / 2) if huber else error**2 / 2
        optimizer.zero_grad()
        (batch[WEIGHT] * loss).mean().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        optimizer.step()
    return error.detach().abs()


def fast_and_plain(config, spec, batch, device, count):
    torch.manual_seed(0)
    update = Update(config, spec, choose_device(device))
    network = build_network(config.network.model_copy(update={"precision": "float32"}), spec)
    network.load_state_dict(update.online.state_dict())
    batch = batch | {WEIGHT: torch.linspace(0.1, 1, len(batch["action"]))}
    for _ in range(count):
        priorities = update({name: tensor.to(device) for name, tensor in batch.items()})[:-4].cpu()
    return priorities, plain_updates(network, batch, count, huber=config.agent.loss == "huber")


PLAIN = {"learner": {"learning_rate": 1e-4, "target_every": 3, "max_grad_norm": 0.5}}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("loss", ["huber", "squared"])
def test_the_update_equals_a_plain_one(device, loss):
    config, spec = configure("Counter", PLAIN | {"agent.loss": loss, "network.hidden": [256, 256]})
    fast, plain = fast_and_plain(config, spec, as_batch(act(config, spec, 40)[0]), device, 8)
    torch.testing.assert_close(fast, plain, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_the_bfloat16_update_agrees_with_a_plain_float32_one(device, pong):
    config, spec = configure("ALE/Pong-v5", PLAIN | {"network": {"name": "nature", "precision": "bfloat16"}})
    fast, plain = fast_and_plain(config, spec, {name: tensor[:16] for name, tensor in pong.items()}, device, 6)
    torch.testing.assert_close(fast, plain, atol=0.01, rtol=0.02)


def test_an_update_in_halves_equals_a_whole_one(pong):
    config, spec = configure("ALE/Pong-v5", PLAIN | {"network": {"name": "compact", "precision": "float32"}})
    batch, results = {name: tensor[:21] for name, tensor in pong.items()} | {WEIGHT: torch.linspace(0.1, 1, 21)}, []
    for in_halves in False, True:
        torch.manual_seed(0)
        update = Update(config, spec, CPU)
        update.in_halves = in_halves
        results.append([update(batch) for _ in range(3)])
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-3)


def test_the_nature_network_is_the_papers(pong):
    config, spec = configure("ALE/Pong-v5", {"network": {"name": "nature", "precision": "float32"}})
    encoder, frames = build_network(config.network, spec).encoders[0], pong["observation:observation"][:4]
    first, second, third = encoder.layers
    kernel = first.weight.reshape(32, 4, 4, 4, 2, 2).permute(0, 1, 4, 2, 5, 3).reshape(32, 4, 8, 8)
    x = third(second(functional.conv2d(frames / 255, kernel, first.bias, stride=4).relu()).relu()).relu()
    assert x.shape == (4, 64, 7, 7)
    torch.testing.assert_close(encoder(frames, torch.float32), x.permute(0, 2, 3, 1).flatten(1))


@pytest.mark.parametrize("network", [{"name": "compact"}, {"name": "impala", "spectral_norm": True}])
def test_an_actors_frozen_copy_gives_the_learners_values(pong, network):
    config, spec = configure("ALE/Pong-v5", {"network": network})
    update, batch = Update(config, spec, CPU), {name: tensor[-4:] for name, tensor in pong.items()}
    update.online.fit_inputs(stacks(pong, "observation"))
    update(batch)
    predictor = Predictor(config.network, spec)
    predictor.network.load_state_dict(update.online.state_dict())
    expected = update.online.eval()(stacks(batch, "observation"))[0].detach().numpy()
    assert predictor.q_values({"observation": batch["observation:observation"].numpy()}) == pytest.approx(
        expected, abs=1e-5
    )


def test_rmsprop_is_the_centered_kind():
    overrides = {"network.name": "table", "agent.gamma": 0, "learner": {"optimizer": "rmsprop", "learning_rate": 0.1}}
    config, spec = configure("OneState", overrides)
    update, batch = Update(config, spec, CPU), as_batch({k: v[:1] for k, v in act(config, spec, 1)[0].items()})
    q = mean = square = 0.0
    for _ in range(3):
        update(batch)
        mean, square = 0.95 * mean + 0.05 * (q - 1), 0.95 * square + 0.05 * (q - 1) ** 2
        q -= 0.1 * (q - 1) / (square - mean**2 + 1e-5) ** 0.5
    assert update.online.table[0, batch["action"][0]].item() == pytest.approx(q)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_next_updates_after_a_restore_are_identical(agent):
    config, spec = configure("Counter", AGENTS[agent] | {"learner.target_every": 4})
    batch, first, second = as_batch(act(config, spec, 13)[0]), Update(config, spec, CPU), Update(config, spec, CPU)
    first.online.fit_inputs(stacks(batch, "observation"))
    for _ in range(6):
        first(batch)
    second.restore(first.state(), first.learner_steps)
    results = []
    for update in first, second:
        torch.manual_seed(0)
        results.append(torch.stack([update(batch) for _ in range(4)]))
    assert torch.equal(*results)


@pytest.mark.cuda
@pytest.mark.parametrize("agent", AGENTS)
def test_every_agent_learns_in_a_cuda_graph_and_opens_on_a_cpu(agent):
    config, spec = configure("Counter", AGENTS[agent] | {"learner.target_every": 1000})
    batch = {name: tensor.cuda() for name, tensor in as_batch(act(config, spec, 13)[0]).items()}
    update = Update(config, spec, choose_device("cuda"))
    losses = [update(batch)[-4].item() for _ in range(100)]
    assert np.mean(losses[-10:]) < np.mean(losses[:10])
    reopened = Update(config, spec, CPU)
    reopened.restore(update.state(), update.learner_steps)
    assert all((array == update.state()[name]).all() for name, array in reopened.state().items())


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("double", [True, False])
def test_a_forbidden_action_with_the_top_value_is_never_a_target(agent, double):
    overrides = AGENTS[agent] | ({} if "agent.munchausen" in AGENTS[agent] else {"agent.double": double})
    config, spec = configure("Trap", overrides | {"agent.gamma": 0.9, "network.dueling": False})
    batch, update = as_batch(act(config, spec, 6)[0]), Update(config, spec, CPU)
    results = []
    for bias in 0, 50:
        for network in update.online, update.target:
            outputs = network.head.outputs
            outputs.out.bias.data[outputs.size - 1] = bias
        torch.manual_seed(0)
        results.append(losses_of(config, update.online, update.target, batch).loss)
    assert results[0].isfinite().all()
    torch.testing.assert_close(*results)


def test_the_learners_unroll_equals_the_actors_values():
    config, spec = configure("Counter", RECURRENT | {"env.kwargs.lengths": [1, 3, 11], "agent.gamma": 0.5})
    weights = random_weights(config, spec)
    made, _ = act(config, spec, 30, weights=weights)
    update = Update(config, spec, CPU)
    for network in update.online, update.target:
        network.load_arrays(weights.arrays)
    losses = losses_of(config, update.online, update.target, as_batch(made))
    assert made["state"].any() and made["burns_in"].any() and not made["summed"].all()
    assert losses.priority.numpy() == pytest.approx(made["priority"], abs=1e-4)


def test_padding_and_burn_in_add_no_loss_and_no_gradient():
    config, spec = configure("Counter", RECURRENT | {"env.kwargs.lengths": [3]})
    update, batch = Update(config, spec, CPU), as_batch(act(config, spec, 6)[0])
    padding = batch["summed"] == 0
    spoilt = batch | {"reward": torch.where(padding, 1e6, batch["reward"])}
    for clean, changed in zip(
        *(losses_of(config, update.online, update.target, b) for b in (batch, spoilt)), strict=True
    ):
        assert torch.equal(clean, changed)
    observations = batch["observation:observation"].requires_grad_()
    batches.unroll(update.online, batch, 2).sum().backward()
    assert padding.any() and not observations.grad[:, :2].any() and observations.grad[:, 2].any()


@pytest.mark.parametrize("rows", [300, 1100])
def test_a_large_linear_layer_has_torchs_values_and_gradients(monkeypatch, rows):
    monkeypatch.setattr("qfleet_core.layers.WIDE_ONEDNN", torch.backends.mkldnn.is_available())
    layer, x = Linear(256, 200), torch.randn(rows, 256, requires_grad=True)
    inputs, grad = (x, layer.weight, layer.bias), torch.randn(rows, 200)
    ours, theirs = ((y, *torch.autograd.grad(y, inputs, grad)) for y in (layer(x), functional.linear(*inputs)))
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)


def test_a_noisy_layer_has_the_papers_mean_and_variance_and_none_when_evaluated():
    torch.manual_seed(0)
    layer, x = NoisyLinear(4, 1).requires_grad_(False), torch.tensor([[1.0, 2.0, 0.0, -1.0]])
    drawn, mean, square = layer(x.expand(200_000, -1)), layer.eval()(x), (2 / np.pi) ** 0.5  # E[f(noise) ** 2]
    assert drawn.mean() == pytest.approx(mean.item(), abs=0.01)
    assert drawn.var() == pytest.approx(0.25**2 * (6 * square**2 + square), rel=0.02)
    assert mean.item() == pytest.approx((x @ layer.weight.T + layer.bias).item())


@pytest.mark.parametrize("network", ["nature", "compact", "impala"])
@pytest.mark.parametrize("shape", [(4, 84, 84), (60, 80, 3), (96, 96, 3), (7, 7, 3)])
def test_no_corner_of_an_image_goes_unseen(network, shape):
    torch.manual_seed(0)
    leaf = Leaf((), Field("uint8", shape), "numbers")
    encoder = encoder_for(leaf, NetworkConfig(name=network))
    images = torch.zeros(3, *shape, dtype=torch.uint8)
    images[1, 0, 0, 0] = images[2, -1, -1, -1] = 255
    blank, first, last = encoder(images, torch.float32)
    assert (first - blank).abs().max() > 1e-5 and (last - blank).abs().max() > 1e-5
