"""Any Gymnasium env with discrete actions, on Gymnasium's vector env."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from qfleet_actor.envs import Step
from qfleet_core import spaces
from qfleet_core.errors import NotFinite, UsageError
from qfleet_core.meter import Meter
from qfleet_core.specs import ACTION_MASK, Arrays, EnvSpec


def spec_of(env: gym.Env) -> EnvSpec:
    """Resets the env, to see whether its info holds an action mask."""
    actions, space = env.action_space, env.observation_space
    if not isinstance(actions, gym.spaces.Discrete):
        raise UsageError(
            f"the action space is {actions}, and value-based agents need Discrete actions; "
            "give the env a list of choices, for example with the DiscretizeAction wrapper in env.wrappers"
        )
    mask_is_observed = isinstance(space, gym.spaces.Dict) and ACTION_MASK in space.spaces
    leaves = tuple(spaces.leaves_of(space))
    _, info = env.reset(seed=0)
    source: Any = "observation" if mask_is_observed else "info" if ACTION_MASK in info else None
    return EnvSpec(leaves, int(actions.n), int(actions.start), source, None, spaces.describe(space))


class _Tap(gym.Wrapper):
    """Keeps what is needed of each info and hands on an empty one: merging infos costs more than many a step."""

    def __init__(self, env: gym.Env, spec: EnvSpec, logged: tuple[str, ...], meter: Meter) -> None:
        super().__init__(env)
        self._masked, self._logged, self._meter = spec.mask_source == "info", logged, meter
        self._unmasked = spec.mask_source is None
        self.mask: Any = None
        self.final: tuple[Any, Any] = (None, None)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if self._masked:
            self.mask = np.array(info[ACTION_MASK])
        return observation, {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self._masked and not (terminated and ACTION_MASK not in info):
            self.mask = np.array(info[ACTION_MASK])
        elif self._unmasked and ACTION_MASK in info:
            raise UsageError("step() gives an action_mask but reset() does not; return it from both")
        for key in self._logged:
            if key in info:
                self._meter.count(**{f"info/{key}": float(info[key]), f"info_count/{key}": 1})
        if terminated or truncated:
            self.final = (
                copy.deepcopy(observation),
                self.mask,
            )  # the reset that follows may reuse the env's arrays
        return observation, reward, terminated, truncated, {}


class GymEnvs:
    def __init__(
        self,
        make: Callable[[], gym.Env],
        spec: EnvSpec,
        seeds: np.ndarray,
        logged: tuple[str, ...],
        meter: Meter,
    ) -> None:
        self.count, self._spec = len(seeds), spec
        self._seeds: list[int | None] | None = seeds.tolist()
        self._envs = gym.vector.SyncVectorEnv(
            [lambda: _Tap(make(), spec, logged, meter)] * self.count,
            copy=False,
            autoreset_mode=gym.vector.AutoresetMode.SAME_STEP,
        )
        self._taps: list[Any] = self._envs.envs

    def reset(self) -> Arrays:
        observation, _ = self._envs.reset(seed=self._seeds)
        self._seeds = None
        return self._arrays(observation, [tap.mask for tap in self._taps])

    def step(self, actions: np.ndarray) -> Step:
        observation, reward, terminated, truncated, _ = self._envs.step(actions + self._spec.first_action)
        if not np.isfinite(reward).all():
            raise NotFinite(f"the env gave the reward {reward[~np.isfinite(reward)][0]}")
        final: Arrays = {}
        if lasts := [self._taps[index].final for index in (terminated | truncated).nonzero()[0]]:
            rows = [spaces.to_arrays(self._spec, *last) for last in lasts]
            final = _finite({name: np.array([row[name] for row in rows]) for name in rows[0]})
        return Step(self._arrays(observation, [tap.mask for tap in self._taps]), reward, terminated, truncated, final)

    def _arrays(self, observation: Any, masks: list[Any]) -> Arrays:
        arrays = spaces.to_arrays(self._spec, observation, masks if self._spec.mask_source == "info" else None)
        return _finite({name: array.copy() for name, array in arrays.items()})

    def close(self) -> None:
        self._envs.close()


def _finite(arrays: Arrays) -> Arrays:
    for name, array in arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise NotFinite(f"the env gave an {name} that holds {array[~np.isfinite(array)][0]}")
    return arrays
