"""Gymnasium spaces to named arrays, and to JSON and back."""

from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from qfleet_core.errors import UsageError
from qfleet_core.specs import ACTION_MASK, Arrays, EnvSpec, Field, Leaf


def leaves_of(space: spaces.Space, path: tuple[str | int, ...] = (), stack: int = 1) -> Iterator[Leaf]:
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            yield from leaves_of(part, (*path, key))
    elif isinstance(space, spaces.Tuple):
        for index, part in enumerate(space):
            yield from leaves_of(part, (*path, index))
    elif isinstance(space, spaces.Box):
        dtype = "float32" if space.dtype.kind == "f" else space.dtype.name
        yield Leaf(path, Field(dtype, space.shape, stack), "flags" if dtype == "bool" else "numbers")
    elif isinstance(space, spaces.MultiBinary):
        yield Leaf(path, Field("int8", space.shape), "flags")
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
        first, sizes = (tuple(np.ravel(values).tolist()) for values in (space.start, counts))
        yield Leaf(path, Field("int64", space.shape or ()), "categories", first, sizes)
    else:
        where = f" at {'/'.join(map(str, path))}" if path else ""
        raise UsageError(
            f"the observation space has a {type(space).__name__}{where}, which is not a fixed array of numbers; "
            "use Box, Discrete, MultiDiscrete, MultiBinary, or a Tuple or Dict of them"
        )


def to_arrays(spec: EnvSpec, observation: Any, mask: Any = None) -> Arrays:
    """The named arrays of one observation or of a batch, in the spec's dtypes."""
    arrays = {leaf.name: cast(leaf, part_at(observation, leaf.path)) for leaf in spec.leaves}
    if mask is None and spec.mask_source == "observation":
        mask = observation[ACTION_MASK]
    if mask is not None:
        arrays[ACTION_MASK] = legal_actions(mask)
    return arrays


def cast(leaf: Leaf, values: Any) -> np.ndarray:
    """The values in the leaf's dtype. Floats are rounded to float32; no other value may change."""
    given = np.asarray(values)
    if given.dtype == leaf.field.dtype or leaf.field.dtype == "float32":
        return given.astype(leaf.field.dtype, copy=False)
    with np.errstate(invalid="ignore"):
        array = given.astype(leaf.field.dtype)
    if (changed := array != given).any():
        raise UsageError(
            f"the {leaf.name} holds {given[changed][0]}, which its space's {leaf.field.dtype} cannot; "
            "give the space a dtype that fits"
        )
    return array


def legal_actions(mask: Any) -> np.ndarray:
    """A step with nothing legal still needs an action and a finite value, so it allows everything."""
    legal = np.asarray(mask, bool)
    return legal | ~legal.any(axis=-1, keepdims=True)


def check_batch(spec: EnvSpec, arrays: Arrays) -> None:
    """Refuse shapes other than the spaces', and categories outside them, which would be encoded as others."""
    for leaf in spec.leaves:
        array = arrays[leaf.name]
        if array.shape[1:] != leaf.field.shape:
            raise UsageError(f"the {leaf.name} has shape {array.shape[1:]}, and its space has {leaf.field.shape}")
        if leaf.kind == "categories":
            offsets = array.reshape(len(array), -1) - leaf.first_category
            if (outside := (offsets < 0) | (offsets >= leaf.category_counts)).any():
                raise UsageError(f"the {leaf.name} {array[outside.any(axis=1)][0]} is outside its observation space")
    if ACTION_MASK in arrays and (shape := arrays[ACTION_MASK].shape[1:]) != (spec.actions,):
        raise UsageError(f"the action_mask has shape {shape}, expected one flag for each of {spec.actions} actions")


def part_at(nested: Any, path: tuple[str | int, ...]) -> Any:
    """What a leaf's path leads to, in a space or in an observation."""
    return reduce(getitem, path, nested)


def describe(space: spaces.Space) -> dict[str, Any]:
    """JSON from which `rebuild` makes the space again, so that a stored policy needs no env."""
    if isinstance(space, spaces.Dict):
        return {"type": "Dict", "parts": [[key, describe(part)] for key, part in space.items()]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "parts": [describe(part) for part in space]}
    if isinstance(space, spaces.Box):
        low, high = (_bound(values) for values in (space.low, space.high))
        return {
            "type": "Box",
            "low": low,
            "high": high,
            "shape": list(space.shape),
            "dtype": space.dtype.name,
        }
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
    if isinstance(space, spaces.MultiDiscrete):
        return {
            "type": "MultiDiscrete",
            "nvec": space.nvec.tolist(),
            "start": space.start.tolist(),
            "dtype": str(space.dtype),
        }
    assert isinstance(space, spaces.MultiBinary)
    return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}


def _bound(values: np.ndarray) -> Any:
    uniform = (values == values.flat[0]).all()
    return values.flat[0].item() if uniform else values.tolist()


def rebuild(description: dict[str, Any]) -> spaces.Space:
    match description:
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict([(key, rebuild(part)) for key, part in parts])
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple(rebuild(part) for part in parts)
        case {"type": "Box", "low": low, "high": high, "shape": shape, "dtype": dtype}:
            return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)
        case {"type": "Discrete", "n": n, "start": start}:
            return spaces.Discrete(n, start=start)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, description["dtype"], start=start)
    return spaces.MultiBinary(description["n"])
