"""Losses: pure functions that give one value per item."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from qfleet_core.config import AgentConfig
from qfleet_core.networks import QNetwork
from qfleet_learner.batches import Batch


class Losses(NamedTuple):
    """Each is [B]. `q_taken` is only reported."""

    loss: Tensor
    priority: Tensor
    q_taken: Tensor


def pick(values: Tensor, actions: Tensor) -> Tensor:
    """[B, A] and [B] to [B]."""
    return values.gather(1, actions.unsqueeze(1)).squeeze(1)


def q_target(*, reward: Tensor, discount: Tensor, next_chooser: Tensor, next_target: Tensor) -> Tensor:
    """reward + discount * next_target[argmax next_chooser], as [B]. The next_* values are [B, A]."""
    return torch.addcmul(reward, discount, pick(next_target, next_chooser.argmax(dim=1)))


def q_learning(config: AgentConfig, online: QNetwork, target: QNetwork, batch: Batch) -> Losses:
    with torch.no_grad():
        next_target, _ = target(batch.next_observation, (), batch.next_mask)
        chooser = online(batch.next_observation, (), batch.next_mask)[0] if config.double else next_target
        goal = q_target(reward=batch.reward, discount=batch.discount, next_chooser=chooser, next_target=next_target)
    q_taken = pick(online(batch.observation)[0], batch.action)
    # With an infinite threshold Huber's loss is half the squared error.
    loss = functional.huber_loss(q_taken, goal, reduction="none", delta=1.0 if config.loss == "huber" else 1e30)
    return Losses(loss, (goal - q_taken.detach()).abs(), q_taken.detach())
