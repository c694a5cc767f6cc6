"""Each agent's loss and priority, put together from its head and the equations."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from qfleet_core import rescaling
from qfleet_core.config import AgentConfig, Config
from qfleet_core.heads import Categorical, Quantile, Scalar
from qfleet_core.items import MAX_PRIORITY_SHARE
from qfleet_core.networks import QNetwork, masked
from qfleet_learner import batches, equations
from qfleet_learner.batches import DEMONSTRATED, Batch, Tensors
from qfleet_learner.equations import pick


class Losses(NamedTuple):
    """Each has one value per row. `q_taken` is only reported."""

    loss: Tensor
    priority: Tensor
    q_taken: Tensor


def losses_of(config: Config, online: QNetwork, target: QNetwork, tensors: Tensors) -> Losses:
    """One value per item."""
    batch = (batches.of_sequences if online.memory else batches.of_transitions)(config.agent, online, target, tensors)
    of_head: Any = {"scalar": _scalar, "categorical": _categorical, "quantile": _quantile}[config.network.head]
    loss, priority, q = of_head(config.agent, online.head, target.head, batch)
    if config.offline:
        penalty = equations.conservative_penalty(q=masked(q, batch.mask), action=batch.action)
        loss = loss + float(config.demos.cql_weight) * penalty
    elif config.demos.path:
        penalty = equations.margin_loss(q=masked(q, batch.mask), action=batch.action, margin=config.demos.margin)
        demonstrated = tensors[DEMONSTRATED].unsqueeze(1).expand(-1, len(q) // len(tensors[DEMONSTRATED])).flatten()
        loss = loss + config.demos.margin_weight * demonstrated * penalty
    q_taken = q.detach().gather(1, batch.action.unsqueeze(1)).squeeze(1)
    losses = Losses(loss, priority, rescaling.unsquash(q_taken) if config.network.value_rescaling else q_taken)
    return _per_sequence(losses, valid=tensors["summed"] > 0) if online.memory else losses


def _per_sequence(steps: Losses, *, valid: Tensor) -> Losses:
    """Every valid step weighs the same in the loss. The priority mixes the largest with the mean, as in R2D2."""
    loss, priority, q_taken = (torch.where(valid, values.view_as(valid), 0.0) for values in steps)
    count = valid.sum(dim=1)
    mixed = MAX_PRIORITY_SHARE * priority.amax(dim=1) + (1 - MAX_PRIORITY_SHARE) * priority.sum(dim=1) / count
    return Losses(loss.mean(dim=1), mixed, q_taken.sum(dim=1) / count)


def _chooser(online: Any, batch: Batch, next_target_q: Tensor) -> Tensor:
    """The values that pick the next action. In double Q they are the online network's."""
    return masked(next_target_q if batch.next_online is None else online(batch.next_online), batch.next_mask)


def _goals(config: AgentConfig, online: Any, target: Any, batch: Batch, next_returns: Tensor) -> Tensor:
    """[N, K] from the target network's [N, A, K]."""
    next_q = _chooser(online, batch, next_returns.mean(dim=2))
    common = {"reward": batch.reward, "discount": batch.discount, "next_returns": next_returns}
    if not config.munchausen:
        return equations.greedy_target(next_chooser=next_q, **common)
    q = masked(target(batch.target), batch.mask)
    return equations.munchausen_target(action=batch.action, q=q, next_q=next_q, **common)


def _scalar(config: AgentConfig, online: Scalar, target: Scalar, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """Like the other heads' functions, it returns the loss [N], the priority [N] and the values [N, A]."""
    with torch.no_grad():
        goal = _goals(config, online, target, batch, target(batch.next_target).unsqueeze(2))
        goal = rescaling.squash(goal) if online.rescaled else goal
    q = online.raw(batch.online)
    q_taken = q.gather(1, batch.action.unsqueeze(1))
    # With an infinite threshold Huber's loss is half the squared error.
    loss = functional.huber_loss(q_taken, goal, reduction="none", delta=1.0 if config.loss == "huber" else 1e30)
    return loss.squeeze(1), (goal - q_taken.detach()).abs().squeeze(1), q


def _categorical(
    config: AgentConfig, online: Categorical, target: Categorical, batch: Batch
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss is the cross-entropy, and the priority the KL divergence, which is 0 once nothing is left to learn."""
    with torch.no_grad():
        following = target.log_probabilities(batch.next_target).exp()
        following = pick(following, _chooser(online, batch, following @ target.support).argmax(dim=1))
        goal = equations.project(
            reward=batch.reward, discount=batch.discount, probabilities=following, support=target.support
        )
    log_probabilities = online.log_probabilities(batch.online)
    loss = -(goal * pick(log_probabilities, batch.action)).sum(dim=1)
    divergence = (loss.detach() + torch.xlogy(goal, goal).sum(dim=1)).clamp(min=0)
    return loss, divergence, log_probabilities.exp() @ online.support


def _quantile(config: AgentConfig, online: Quantile, target: Quantile, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    levels, next_levels = torch.rand(2, len(batch.action), len(online.midpoints), device=batch.action.device)
    with torch.no_grad():
        goals = _goals(config, online, target, batch, target.quantiles(batch.next_target, next_levels))
    quantiles = online.quantiles(batch.online, levels)
    taken = pick(quantiles, batch.action)
    error = (goals.unsqueeze(1) - taken.detach().unsqueeze(2)).abs().mean(dim=(1, 2))
    return equations.quantile_loss(quantiles=taken, levels=levels, targets=goals), error, quantiles.mean(dim=2)
