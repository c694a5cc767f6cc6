"""Demonstrations: episodes played by a run, a function or a person, saved as the .npz that demos.path reads."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, Protocol

import numpy as np

from qfleet import outputs
from qfleet_actor import exploration
from qfleet_actor.envs import Step
from qfleet_actor.making import cause_of, global_generators_seeded, make_envs
from qfleet_core import references, spaces
from qfleet_core.config import Config
from qfleet_core.datasets import array_names
from qfleet_core.errors import RunFailed, UsageError
from qfleet_core.networks import nested
from qfleet_core.records import Stream, generator
from qfleet_core.specs import ACTION_MASK, Arrays, EnvSpec

Turn = tuple[Arrays, int, Step]


class Demonstrator(Protocol):
    def reset(self) -> None: ...

    def act(self, observation: Any, mask: Any = None) -> int | None:
        """An action as the env takes it, or None to stop recording."""


class FunctionDemonstrator:
    """`function(observation)`, or `function(observation, mask)` for an env with a mask in its info."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def reset(self) -> None:
        pass

    def act(self, observation: Any, mask: Any = None) -> int:
        try:
            return int(self._function(observation) if mask is None else self._function(observation, mask))
        except references.FAILURES as error:
            raise UsageError(f"the policy gave no action: {cause_of(error)}") from error


def record(
    config: Config,
    spec: EnvSpec,
    demonstrator: Demonstrator,
    output: str | os.PathLike[str],
    *,
    episodes: int,
    epsilon: float = 0.0,
    seed: int = 0,
) -> tuple[int, list[float]]:
    """Returns the steps saved, and the return of each whole episode. `epsilon` is the share of random actions."""
    with outputs.replacing(output, ".npz") as partial:
        with (
            references.blaming(f"{config.env.id} failed while it was recorded", cause=cause_of, kind=RunFailed),
            global_generators_seeded(rng := generator(seed, Stream.RECORDING)),
        ):
            turns = list(_play(config, spec, demonstrator, episodes, epsilon, rng))
        if not turns:
            raise UsageError("no step was taken, so nothing was saved")
        arrays = _columns(spec, turns)
        np.savez_compressed(partial, allow_pickle=False, **arrays)
    ends = np.flatnonzero(arrays["terminations"] | arrays["truncations"])
    return len(turns), np.diff(arrays["rewards"].cumsum()[ends], prepend=0).tolist()


def _play(
    config: Config, spec: EnvSpec, demonstrator: Demonstrator, episodes: int, epsilon: float, rng: np.random.Generator
) -> Iterator[Turn]:
    assert spec.observation_space is not None
    space = spaces.rebuild(spec.observation_space)
    with closing(make_envs(config.env, spec, 1, rng, max_episode_steps=config.eval.max_episode_steps)) as envs:
        observation = envs.reset()
        demonstrator.reset()
        while episodes:
            row = {name: array[0].copy() for name, array in observation.items()}
            legal = row.get(ACTION_MASK, np.ones(spec.actions, bool))
            action = demonstrator.act(nested(space, row), legal.copy() if spec.mask_source == "info" else None)
            if action is None:
                return
            if action - spec.first_action not in legal.nonzero()[0]:
                allowed = (legal.nonzero()[0] + spec.first_action).tolist()
                raise UsageError(f"the policy gave the action {action}, where the env allows {allowed}")
            preferred = np.where(legal, np.arange(spec.actions) == action - spec.first_action, -np.inf)
            taken = exploration.choose(preferred[None], epsilon, rng)
            step = envs.step(taken)
            yield observation, int(taken[0]) + spec.first_action, step
            observation = step.observation
            if step.final:
                episodes -= 1
                demonstrator.reset()


def _columns(spec: EnvSpec, turns: list[Turn]) -> Arrays:
    seen, actions, steps = zip(*turns, strict=True)
    arrays = {"actions": np.array(actions)}
    for name, field in ("rewards", "reward"), ("terminations", "terminated"), ("truncations", "truncated"):
        arrays[name] = np.concatenate([getattr(step, field) for step in steps])
    reached = [step.final or step.observation for step in steps]
    for name in spec.fields:
        for array_name, rows in zip(array_names(name), (seen, reached), strict=True):
            arrays[array_name] = np.concatenate([row[name] for row in rows])
    return arrays
