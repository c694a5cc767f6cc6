"""The papers' formulas, as pure functions that give one value per row."""

import torch
from torch import Tensor
from torch.nn import functional

MUNCHAUSEN_SCALE, MUNCHAUSEN_TEMPERATURE, MUNCHAUSEN_FLOOR = 0.9, 0.03, -1.0


def pick(values: Tensor, actions: Tensor) -> Tensor:
    """[N, A, K] and [N] to [N, K]."""
    return values.gather(1, actions.view(-1, 1, 1).expand(-1, 1, values.shape[2])).squeeze(1)


def greedy_target(*, reward: Tensor, discount: Tensor, next_chooser: Tensor, next_returns: Tensor) -> Tensor:
    """reward + discount * next_returns[argmax next_chooser], as [N, K].

    `next_chooser` is [N, A]. `next_returns` is [N, A, K]: K samples of each action's return, or just its mean.
    """
    return torch.addcmul(reward.unsqueeze(1), discount.unsqueeze(1), pick(next_returns, next_chooser.argmax(dim=1)))


def munchausen_target(
    *, reward: Tensor, discount: Tensor, action: Tensor, q: Tensor, next_q: Tensor, next_returns: Tensor
) -> Tensor:
    """Vieillard et al. 2020, as [N, K]. With pi = softmax(q / tau), and minus infinity in q for a forbidden action:

    reward + alpha * clip(tau * log pi(action), floor, 0) + discount * sum pi' * (next_returns - tau * log pi')
    """
    tau = MUNCHAUSEN_TEMPERATURE
    bonus = (tau * (q / tau).log_softmax(dim=1).gather(1, action.unsqueeze(1))).clamp(min=MUNCHAUSEN_FLOOR)
    policy = (next_q / tau).softmax(dim=1).unsqueeze(2)
    soft_value = (policy * next_returns - tau * torch.xlogy(policy, policy)).sum(dim=1)
    return reward.unsqueeze(1) + MUNCHAUSEN_SCALE * bonus + discount.unsqueeze(1) * soft_value


def project(*, reward: Tensor, discount: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """C51: the distribution of reward + discount * support, each mass split between its two nearest atoms. [N, K]"""
    top = len(support) - 1
    moved = torch.addcmul(reward.unsqueeze(1), discount.unsqueeze(1), support)
    place = ((moved - support[0]) * (top / (support[-1] - support[0]))).clamp(0, top)
    lower = place.floor().clamp(max=top - 1)
    upper_mass = probabilities * (place - lower)
    projected = torch.zeros_like(probabilities).scatter_add_(1, lower.long(), probabilities - upper_mass)
    return projected.scatter_add_(1, lower.long() + 1, upper_mass)


def quantile_loss(*, quantiles: Tensor, levels: Tensor, targets: Tensor) -> Tensor:
    """IQN: sum over levels, mean over targets, of |level - 1{error < 0}| * huber(error). All are [N, K]."""
    ours, theirs = torch.broadcast_tensors(quantiles.unsqueeze(2), targets.unsqueeze(1))
    tilt = torch.where(theirs < ours, 1 - levels.unsqueeze(2), levels.unsqueeze(2))
    return (tilt * functional.huber_loss(ours, theirs, reduction="none")).mean(dim=2).sum(dim=1)


def margin_loss(*, q: Tensor, action: Tensor, margin: float) -> Tensor:
    """DQfD (Hester et al. 2018): max over a of (q[a] + margin * (a != action)), less q[action]."""
    margins = torch.full_like(q, margin).scatter_(1, action.unsqueeze(1), 0.0)
    return (q + margins).amax(dim=1) - q.gather(1, action.unsqueeze(1)).squeeze(1)


def conservative_penalty(*, q: Tensor, action: Tensor) -> Tensor:
    """CQL (Kumar et al. 2020): logsumexp(q) - q[action]."""
    return functional.cross_entropy(q, action, reduction="none")
