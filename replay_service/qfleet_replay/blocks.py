"""Blocks: the unit that actors ship and shards store. A sample is a block too."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from qfleet_core.specs import STEPS, Arrays, Field, ReplaySpec
from qfleet_replay import codec
from qfleet_replay.codec import Pool

MAX_MESSAGE_BYTES = 256 << 20
MAX_DECODED_BYTES = 2 << 30


@dataclass(frozen=True)
class Block:
    pools: dict[str, Pool]
    columns: Arrays
    priorities: np.ndarray

    @classmethod
    def encode(cls, frames: Arrays, references: Arrays, columns: Arrays, priorities: np.ndarray) -> Self:
        """For each pool, `frames` is [F, ...] and `references` [items, R] names each stack's newest frame.

        The block shares no memory with the arguments.
        """
        pools = {name: codec.encode(frames[name], references[name]) for name in frames}
        copies = {name: np.array(column, order="C") for name, column in columns.items()}
        return cls(pools, copies, np.array(priorities, np.float64))

    def __len__(self) -> int:
        return len(self.priorities)

    @property
    def steps(self) -> int:
        """The env steps that the items stand for."""
        return int(self.columns[STEPS].sum()) if STEPS in self.columns else len(self)

    @property
    def nbytes(self) -> int:
        return sum(part.nbytes for parts in (self.pools.values(), self.columns.values()) for part in parts)

    def decode(self, spec: ReplaySpec, out: Arrays | None = None) -> Arrays:
        """The items as plain arrays, named as in `decoded_fields`, written into `out` where it is given."""
        self.check_layout(spec)
        if out is None:
            out = {name: np.empty((len(self), *f.shape), f.dtype) for name, f in decoded_fields(spec).items()}
        for name, field in spec.pools.items():
            outputs = [out[f"{reference}:{name}"] for reference in spec.references]
            pool = replace(self.pools[name], references=self.pools[name].references.reshape(-1, len(outputs)))
            codec.decode(pool, field.stack, field.frame_bytes, outputs)
        for name, column in self.columns.items():
            out[name][...] = column
        return out

    def check_layout(self, spec: ReplaySpec) -> None:
        """Raise ValueError unless every array fits the spec and every offset points inside its array."""
        _expect("priorities", self.priorities, "float64", (self.priorities.size,))
        if self.pools.keys() != spec.pools.keys() or self.columns.keys() != spec.columns.keys():
            raise ValueError(f"expected pools {sorted(spec.pools)} and columns {sorted(spec.columns)}")
        if not len(self):
            raise ValueError("the block has no items")
        for name, field in spec.columns.items():
            _expect(name, self.columns[name], field.dtype, (len(self), *field.shape))
        for name, field in spec.pools.items():
            pool = self.pools[name]
            _expect(f"{name} index", pool.index, "uint32", (max(2, pool.index.size),))
            _expect(f"{name} data", pool.data, "uint8", (int(pool.index[-1] >> 2) + codec.PADDING,))
            _expect(f"{name} references", pool.references, "int32", (len(self), len(spec.references) * spec.span))
            offsets = pool.index >> 2
            if offsets[0] or (offsets[1:] < offsets[:-1]).any():
                raise ValueError(f"the {name} index is out of order")
            if pool.references.min() < field.stack - 1 or pool.references.max() >= len(pool.index) - 1:
                raise ValueError(f"an item refers to a {name} frame that the block lacks")

    def check(self, spec: ReplaySpec) -> None:
        """Raise ValueError unless the block is safe to store and to cut samples from."""
        self.check_layout(spec)
        check_priorities(self.priorities)
        if STEPS in self.columns and self.columns[STEPS].min() < 1:
            raise ValueError("an item stands for at least one step")
        for name, column in self.columns.items():
            if column.dtype.kind == "f" and not np.isfinite(column).all():
                raise ValueError(f"the {name} column holds a value that is not finite")
        for name, field in spec.pools.items():
            pool = self.pools[name]
            kinds = pool.index[:-1] & 3
            if len(kinds) * field.frame_bytes > MAX_DECODED_BYTES:
                raise ValueError(f"the {name} pool decodes to more than {MAX_DECODED_BYTES} bytes")
            chains = np.diff(np.flatnonzero(kinds != codec.ON_PREVIOUS), append=len(kinds)) - 1
            keyless = kinds[0] != codec.KEY and (kinds[0] != codec.ALONE or (kinds == codec.ON_KEY).any())
            if keyless or (kinds[1:] == codec.KEY).any() or chains.max() > codec.MAX_CHAIN:
                raise ValueError(f"the {name} frames do not hang from one key frame in short chains")
            codec.decode(pool, field.stack, field.frame_bytes, [])


def decoded_fields(spec: ReplaySpec) -> dict[str, Field]:
    """The arrays of a decoded item: each column, and `reference:pool` for each reference into each pool."""
    sequence = (spec.span,) if spec.span > 1 else ()
    stacks = {
        f"{reference}:{name}": Field(field.dtype, (*sequence, *field.shape))
        for reference in spec.references
        for name, field in spec.pools.items()
    }
    return stacks | spec.columns


def check_priorities(priorities: np.ndarray) -> None:
    # The upper bound keeps the sum of any number of priorities finite.
    if not ((priorities >= 0) & (priorities < 1e100)).all():
        raise ValueError("priorities must be finite and not negative")


def _expect(name: str, array: np.ndarray, dtype: str, shape: tuple[int, ...]) -> None:
    if array.dtype != dtype or array.shape != shape or not array.flags.c_contiguous:
        raise ValueError(f"{name} is {array.dtype} {array.shape}, expected contiguous {dtype} {shape}")
