"""A batch of items, run through the networks as far as their heads. Sequences become plain rows of steps."""

from dataclasses import dataclass

import torch
from torch import Tensor

from qfleet_core.config import AgentConfig
from qfleet_core.networks import QNetwork
from qfleet_core.specs import ACTION_MASK, NEXT_OBSERVATION, OBSERVATION

Tensors = dict[str, Tensor]
WEIGHT = "weight"
DEMONSTRATED = "demonstrated"


def stacks(tensors: Tensors, reference: str) -> Tensors:
    """The arrays of one of an item's observations, by leaf name. A sequence's observations are one row each."""
    prefix, axes = f"{reference}:", tensors["action"].ndim
    return {name.removeprefix(prefix): t.flatten(0, axes - 1) for name, t in tensors.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class Batch:
    """A row per step. `discount` is gamma ** k for the k rewards summed, and 0 after termination."""

    online: Tensor
    """The online network's features, and the only tensor with a gradient."""
    target: Tensor | None
    next_online: Tensor | None
    next_target: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    mask: Tensor | None = None
    next_mask: Tensor | None = None


def of_transitions(config: AgentConfig, online: QNetwork, target: QNetwork, tensors: Tensors) -> Batch:
    now, after = stacks(tensors, OBSERVATION), stacks(tensors, NEXT_OBSERVATION)
    with torch.no_grad():
        target_now = target.features(now) if config.munchausen else None
        next_online = online.features(after) if config.double and not config.munchausen else None
        next_target = target.features(after)
    columns = tensors["action"].long(), tensors["reward"], tensors["discount"]
    masks = now.get(ACTION_MASK), after.get(ACTION_MASK)
    return Batch(online.features(now), target_now, next_online, next_target, *columns, *masks)


def of_sequences(config: AgentConfig, online: QNetwork, target: QNetwork, tensors: Tensors) -> Batch:
    length = config.sequence_length
    successor = torch.arange(length, device=tensors["summed"].device) + tensors["summed"]
    sequence = torch.arange(len(successor), device=successor.device).unsqueeze(1)

    def now(steps: Tensor) -> Tensor:
        return steps[:, :length].flatten(0, 1)

    def after(steps: Tensor) -> Tensor:
        return steps.detach()[sequence, successor].flatten(0, 1)

    with torch.no_grad():
        targets = unroll(target, tensors, config.burn_in)
    onlines = unroll(online, tensors, config.burn_in)
    columns = tensors["action"].long().flatten(), tensors["reward"].flatten(), tensors["discount"].flatten()
    mask = tensors.get(f"{OBSERVATION}:{ACTION_MASK}")
    masks = () if mask is None else (now(mask[:, config.burn_in :]), after(mask[:, config.burn_in :]))
    next_online = after(onlines) if config.double and not config.munchausen else None
    return Batch(now(onlines), now(targets), next_online, after(targets), *columns, *masks)


def unroll(network: QNetwork, tensors: Tensors, burn_in: int) -> Tensor:
    """The memory's outputs [B, T, W] after the burn-in, which only brings the stored state up to date."""
    assert network.memory is not None
    state, prefix = tensors["state"], f"{OBSERVATION}:"

    def features(steps: slice) -> Tensor:
        leaves = {name.removeprefix(prefix): t[:, steps].flatten(0, 1) for name, t in tensors.items() if prefix in name}
        return network.features(leaves).unflatten(0, (len(state), -1))

    if burn_in:
        with torch.no_grad():
            _, warmed = network.memory.unroll(features(slice(burn_in)), state)
        state = torch.where(tensors["burns_in"].unsqueeze(1), warmed, state)
    return network.memory.unroll(features(slice(burn_in, None)), state)[0]
