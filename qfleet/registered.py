"""Ids that only the calling process has registered, spelt out so that a run's processes can make the env."""

import functools
import pkgutil
import runpy
from collections.abc import Callable
from typing import Any
from unittest import mock

import gymnasium as gym

from qfleet.settings import Tree

ALWAYS_REGISTERED = "ale_py.", "minatar."


@functools.cache
def _stock() -> dict[str, Any]:
    """The registry of a process that has only imported Gymnasium."""
    with mock.patch.dict(gym.registry, clear=True):
        runpy.run_path(gym.envs.__file__)
        return dict(gym.registry)


def spelt_out(given: Tree, reference: Callable[[Any], str]) -> Tree:
    """The settings with the registration's class, arguments and wrappers in place of its id."""
    spec = gym.registry.get(str(given.get("env.id")))
    if not spec or str(spec.entry_point).startswith(ALWAYS_REGISTERED) or spec == _stock().get(spec.id):
        return given

    def named(entry_point: Any) -> str:
        return reference(pkgutil.resolve_name(entry_point) if isinstance(entry_point, str) else entry_point)

    given = {f"env.kwargs.{key}": value for key, value in spec.kwargs.items()} | given
    limit = given.pop("env.kwargs.max_episode_steps", spec.max_episode_steps)
    wrappers = [{"name": "TimeLimit", "kwargs": {"max_episode_steps": limit}}] if limit else []
    wrappers += [{"name": named(w.entry_point), "kwargs": w.kwargs or {}} for w in spec.additional_wrappers]
    return given | {"env.id": named(spec.entry_point), "env.wrappers": [*wrappers, *given.get("env.wrappers", ())]}
