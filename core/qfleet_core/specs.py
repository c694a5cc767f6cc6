"""The shapes that the roles agree on."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Arrays = dict[str, np.ndarray]

OBSERVATION = "observation"
NEXT_OBSERVATION = "next_observation"
ACTION_MASK = "action_mask"
STEPS = "steps"
"""A column that says how many env steps each item stands for. Without it, each stands for one."""
MAX_REWARD = 1e30
"""Sums of rewards are kept as float32."""


@dataclass(frozen=True)
class Field:
    """One array per step. With `stack` above 1 its first axis holds that many consecutive frames."""

    dtype: str
    shape: tuple[int, ...] = ()
    stack: int = 1

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def frame_bytes(self) -> int:
        return self.nbytes // self.stack


@dataclass(frozen=True)
class Leaf:
    """One array of an observation: where it sits in the env's nesting, and what its numbers mean."""

    path: tuple[str | int, ...]
    field: Field
    kind: Literal["numbers", "flags", "categories"]
    first_category: tuple[int, ...] = ()
    category_counts: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return "/".join([OBSERVATION, *map(str, self.path)])


@dataclass(frozen=True)
class ReplaySpec:
    """What a block holds: pools of frames, and items made of references into each pool and plain columns."""

    pools: dict[str, Field]
    columns: dict[str, Field]
    references: tuple[str, ...] = (OBSERVATION, NEXT_OBSERVATION)
    span: int = 1
    """Above 1, each reference is a sequence of this many observations."""


@dataclass(frozen=True)
class EnvSpec:
    """An environment as the roles see it: named observation arrays, and actions counted from 0."""

    leaves: tuple[Leaf, ...]
    actions: int
    first_action: int = 0
    mask_source: Literal["info", "observation"] | None = None
    frames_per_step: int | None = None
    observation_space: dict[str, Any] | None = None

    @property
    def fields(self) -> dict[str, Field]:
        """The arrays of one observation. The action mask travels as one of them."""
        fields = {leaf.name: leaf.field for leaf in self.leaves}
        if self.mask_source:
            fields[ACTION_MASK] = Field("bool", (self.actions,))
        return fields

    def fits(self, other: "EnvSpec") -> bool:
        """Whether weights and replay made for one also serve the other."""
        return (self.fields, self.actions, self.first_action) == (other.fields, other.actions, other.first_action)


def channel_axis(leaf: Leaf) -> int | None:
    """Where an image keeps its channels (0, or 2; -1 when it has no such axis). None for any other leaf."""
    shape = leaf.field.shape
    if leaf.kind == "categories":
        return None
    if len(shape) == 2:
        return -1 if leaf.field.dtype == "uint8" and min(shape) >= 16 else None
    if len(shape) != 3:
        return None
    square_first, square_last = shape[0] == shape[1], shape[1] == shape[2]
    channels_first = square_last if square_first != square_last else shape[0] < shape[2]
    sides = shape[1:] if channels_first else shape[:2]
    return None if min(sides) < 3 else 0 if channels_first else 2
