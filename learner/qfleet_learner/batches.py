"""What a loss is given."""

from dataclasses import dataclass
from typing import Self

from torch import Tensor

from qfleet_core.specs import ACTION_MASK, NEXT_OBSERVATION, OBSERVATION

Tensors = dict[str, Tensor]
WEIGHT = "weight"


def stacks(tensors: Tensors, reference: str) -> Tensors:
    """The arrays of one of an item's observations, by leaf name."""
    prefix = f"{reference}:"
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class Batch:
    """Transitions. `discount` is gamma ** k for the k rewards summed, and 0 after termination."""

    observation: Tensors
    action: Tensor
    reward: Tensor
    discount: Tensor
    next_observation: Tensors

    @classmethod
    def of(cls, tensors: Tensors) -> Self:
        return cls(
            stacks(tensors, OBSERVATION),
            tensors["action"].long(),
            tensors["reward"],
            tensors["discount"],
            stacks(tensors, NEXT_OBSERVATION),
        )

    @property
    def next_mask(self) -> Tensor | None:
        return self.next_observation.get(ACTION_MASK)
