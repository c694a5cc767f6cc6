"""Any Gymnasium env with discrete actions, several at a time.

Gymnasium's vector envs spend longer on merging infos and stacking leaves than a small env does on its step.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from qfleet_actor.envs import IDLE, Step
from qfleet_core import spaces
from qfleet_core.errors import NotFinite, UsageError
from qfleet_core.meter import Meter
from qfleet_core.specs import ACTION_MASK, MAX_REWARD, OBSERVATION, Arrays, EnvSpec

Row = list[np.ndarray]
"""Copies of one observation's leaves, followed by the info's mask if the env gives one."""


def observes_mask(space: gym.Space) -> bool:
    return isinstance(space, gym.spaces.Dict) and ACTION_MASK in space.spaces


def spec_of(env: gym.Env) -> EnvSpec:
    """Resets the env, to see whether its info holds an action mask."""
    actions, space = env.action_space, env.observation_space
    if not isinstance(actions, gym.spaces.Discrete):
        raise UsageError(
            f"the action space is {actions}, and value-based agents need Discrete actions; "
            "give the env a list of choices, for example with the DiscretizeAction wrapper in env.wrappers"
        )
    leaves = tuple(spaces.leaves_of(space))
    first = env.reset(seed=0)
    if not (isinstance(first, tuple) and len(first) == 2 and isinstance(first[1], dict)):
        raise UsageError(f"the env's reset() gave a {type(first).__name__}; it should return (observation, info)")
    source: Any = "observation" if observes_mask(space) else "info" if ACTION_MASK in first[1] else None
    return EnvSpec(leaves, int(actions.n), int(actions.start), source, None, spaces.describe(space))


class MaskInInfo(gym.Wrapper):
    """Repeats an observed mask in the info, where a wrapper that reshapes observations cannot hide it."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return observation, {ACTION_MASK: observation[ACTION_MASK], **info}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, reward, terminated, truncated, {ACTION_MASK: observation[ACTION_MASK], **info}


class GymEnvs:
    def __init__(
        self,
        make: Callable[[], gym.Env],
        spec: EnvSpec,
        seeds: np.ndarray,
        logged: tuple[str, ...],
        meter: Meter,
    ) -> None:
        self.count, self._spec, self._logged, self._meter = len(seeds), spec, logged, meter
        self._seeds: list[int | None] = seeds.tolist()
        self._paths = [leaf.path for leaf in spec.leaves]
        self._envs = [make() for _ in seeds]
        self._rows: list[Row] = []

    def reset(self) -> Arrays:
        seeds, self._seeds = self._seeds, [None] * self.count
        self._rows = [self._row(*env.reset(seed=seed)) for env, seed in zip(self._envs, seeds, strict=True)]
        return self._stack(self._rows)

    def step(self, actions: np.ndarray) -> Step:
        rows, finals = self._rows, []
        rewards, terminations, truncations = np.zeros(self.count), *np.zeros((2, self.count), bool)
        for index, action in enumerate(actions.tolist()):
            if action == IDLE:
                continue
            env = self._envs[index]
            if len(outcome := env.step(action + self._spec.first_action)) != 5:
                raise UsageError("the env's step() should return (observation, reward, terminated, truncated, info)")
            observation, rewards[index], terminated, truncated, info = outcome
            if self._logged:
                self._log(info)
            if terminated or truncated:
                terminations[index], truncations[index] = terminated, truncated
                finals.append(self._row(observation, info, terminated))
                observation, info = env.reset()
            rows[index] = self._row(observation, info)
        if not (usable := np.abs(rewards) <= MAX_REWARD).all():
            raise NotFinite(f"the env gave the reward {rewards[~usable][0]}; expected a number within ±{MAX_REWARD}")
        return Step(self._stack(rows), rewards, terminations, truncations, self._stack(finals) if finals else {})

    def _log(self, info: dict[str, Any]) -> None:
        for key in self._logged:
            if key in info:
                try:
                    value = float(info[key])
                except (TypeError, ValueError):
                    raise UsageError(f"env.log_info names {key}, which is {info[key]!r} and not a number") from None
                if np.isfinite(value):
                    self._meter.count(**{f"info/{key}": value, f"info_count/{key}": 1})

    def _row(self, observation: Any, info: dict[str, Any], terminated: bool = False) -> Row:
        row = []
        for path in self._paths:
            part = observation
            for key in path:
                part = part[key]
            row.append(np.array(part))  # the env may write its next observation into the same array
        if self._spec.mask_source == "info":
            if ACTION_MASK not in info and not terminated:
                raise UsageError("the env gave an action_mask in one info and none in a later one; give it every time")
            row.append(np.array(info[ACTION_MASK]) if ACTION_MASK in info else np.ones(self._spec.actions, bool))
        elif ACTION_MASK in info and not self._spec.mask_source:
            raise UsageError("the env's step() gives an action_mask but its reset() does not; return it from both")
        return row

    def _stack(self, rows: list[Row]) -> Arrays:
        spec, columns = self._spec, list(zip(*rows, strict=True))
        arrays = {leaf.name: spaces.cast(leaf, column) for leaf, column in zip(spec.leaves, columns, strict=False)}
        for name, array in arrays.items():
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise NotFinite(f"the env gave an {name} that holds {array[~np.isfinite(array)][0]}")
        if spec.mask_source:
            mask = columns[-1] if spec.mask_source == "info" else arrays[f"{OBSERVATION}/{ACTION_MASK}"]
            arrays[ACTION_MASK] = spaces.legal_actions(mask)
        spaces.check_batch(spec, arrays)
        return arrays

    def close(self) -> None:
        for env in self._envs:
            env.close()
