"""Each formula against hand-worked numbers, and against a slow transcription of its paper."""

import math

import numpy as np
import pytest
import torch
from torch import tensor

from qfleet_core import rescaling
from qfleet_learner import equations

INF = math.inf


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed + len(shape)), dtype=torch.float64)


def test_one_network_chooses_and_the_other_scores():
    goal = equations.greedy_target(
        reward=tensor([2.0]),
        discount=tensor([0.5]),
        next_chooser=tensor([[7.0, 1.0]]),
        next_returns=tensor([[[4.0], [500.0]]]),
    )
    assert goal.tolist() == [[4.0]]


def test_projection_by_hand():
    projected = equations.project(
        reward=tensor([0.25, 1.0, 9.0, -1.0]),
        discount=tensor([0.5, 1.0, 0.5, 0.0]),
        probabilities=tensor([[0.5, 0.0, 0.5]] * 4),
        support=tensor([-1.0, 0.0, 1.0]),
    )
    assert projected.tolist() == [[0.125, 0.5, 0.375], [0, 0.5, 0.5], [0, 0, 1], [1, 0, 0]]


def test_projection_matches_the_papers_equation_7():
    z, p = torch.linspace(-3, 5, 9, dtype=torch.float64), random(20, 9).softmax(dim=1)
    reward, discount = 2 * random(20), random(20, seed=1).sigmoid()
    slow = [
        [sum(max(0, 1 - abs(min(5, max(-3, r + g * z[j])) - z[i])) * row[j] for j in range(9)) for i in range(9)]
        for r, g, row in zip(reward, discount, p, strict=True)
    ]
    torch.testing.assert_close(
        equations.project(reward=reward, discount=discount, probabilities=p, support=z), tensor(slow)
    )


def test_quantile_loss_by_hand():
    loss = equations.quantile_loss(quantiles=tensor([[1.0]]), levels=tensor([[0.25]]), targets=tensor([[4.0, 0.5]]))
    assert loss.item() == (0.25 * 2.5 + 0.75 * 0.125) / 2


def test_quantile_loss_matches_the_papers_equation_3():
    quantiles, levels, targets = random(6, 4), random(6, 4, seed=1).sigmoid(), 2 * random(6, 5, seed=2)

    def rho(level, error):
        return abs(level - float(error < 0)) * (error**2 / 2 if abs(error) <= 1 else abs(error) - 0.5)

    slow = [sum(rho(levels[b, i], t - quantiles[b, i]) for i in range(4) for t in targets[b]) / 5 for b in range(6)]
    torch.testing.assert_close(
        equations.quantile_loss(quantiles=quantiles, levels=levels, targets=targets), tensor(slow)
    )


def test_munchausen_target_by_hand_with_a_forbidden_action():
    goal = equations.munchausen_target(
        reward=tensor([1.0, 1.0]),
        discount=tensor([0.5, 0.0]),
        action=tensor([0, 0]),
        q=tensor([[2.0, 2.0, -INF], [0.0, 50.0, 0.0]]),  # the second row's bonus is clipped
        next_q=tensor([[3.0, 3.0, -INF]] * 2),
        next_returns=tensor([[[2.0], [4.0], [500.0]]] * 2),
    )
    log_two = 0.03 * math.log(2)
    assert goal.flatten().tolist() == pytest.approx([1 - 0.9 * log_two + 0.5 * (3 + log_two), 1 - 0.9])


def test_munchausen_target_matches_the_papers_m_iqn():
    q, returns, reward = random(5, 3) / 20, random(5, 3, 4) / 20, random(5)
    action, next_q = tensor([0, 1, 2, 0, 1]), returns.mean(dim=2)

    def pi(values, a):
        return math.exp(values[a] / 0.03) / sum(math.exp(value / 0.03) for value in values)

    slow = [
        [
            reward[b]
            + 0.9 * max(-1, 0.03 * math.log(pi(q[b], action[b])))
            + 0.8 * sum(pi(next_q[b], a) * (returns[b, a, k] - 0.03 * math.log(pi(next_q[b], a))) for a in range(3))
            for k in range(4)
        ]
        for b in range(5)
    ]
    goal = equations.munchausen_target(
        reward=reward, discount=torch.full_like(reward, 0.8), action=action, q=q, next_q=next_q, next_returns=returns
    )
    torch.testing.assert_close(goal, tensor(slow))


def test_the_margin_is_zero_only_once_the_demonstrated_action_leads_by_it():
    q = tensor([[1.0, 3.0, -INF], [3.5, 3.0, -INF], [5.0, 3.0, -INF]])
    assert equations.margin_loss(q=q, action=tensor([0, 0, 0]), margin=1.0).tolist() == [3.0, 0.5, 0.0]


def test_the_conservative_penalty_leaves_out_forbidden_actions():
    penalty = equations.conservative_penalty(q=tensor([[0.0, math.log(3), -INF]]), action=tensor([0]))
    assert penalty.item() == pytest.approx(math.log(4))


def test_rescaling_is_the_papers_and_inverts_in_float32():
    x = np.float32([-1e5, -3, -1e-6, 0, 1e-4, 8, 1e6])
    wide = x.astype(np.float64)
    assert rescaling.squash(x) == pytest.approx(np.sign(wide) * (np.sqrt(abs(wide) + 1) - 1) + 1e-3 * wide, rel=1e-6)
    assert rescaling.unsquash(rescaling.squash(x)) == pytest.approx(x, rel=1e-5)
