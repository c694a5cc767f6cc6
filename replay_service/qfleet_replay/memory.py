"""Unaligned loads, stores and copies at raw addresses, for numba code. They compile to single instructions.

Nothing here checks bounds. Callers take addresses only of arrays that their own caller keeps alive.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


def _loader(bits: int) -> Any:
    """A function that reads an unsigned number of this width, as an int64."""

    def load(context: Any, source: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            value = builder.load(builder.inttoptr(args[0], ir.IntType(bits).as_pointer()), align=1)
            return builder.zext(value, ir.IntType(64))

        return types.int64(types.int64), generate

    return intrinsic(load)


def _storer(bits: int) -> Any:
    def store(context: Any, target: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = builder.inttoptr(args[0], ir.IntType(bits).as_pointer())
            builder.store(builder.trunc(args[1], ir.IntType(bits)), pointer, align=1)

        return types.void(types.int64, types.int64), generate

    return intrinsic(store)


load16, load32, load64 = _loader(16), _loader(32), _loader(64)
store16, store64 = _storer(16), _storer(64)


@intrinsic
def copy(context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        to, start = (builder.inttoptr(arg, cgutils.voidptr_t) for arg in args[:2])
        cgutils.raw_memcpy(builder, to, start, args[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate
