"""From the `env` section of a config to running environments."""

import pkgutil
import random
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from qfleet_actor import atari
from qfleet_actor.envs import Envs
from qfleet_actor.gym_envs import GymEnvs, spec_of
from qfleet_core import references
from qfleet_core.config import EnvConfig
from qfleet_core.errors import UsageError
from qfleet_core.meter import Meter
from qfleet_core.specs import EnvSpec

# Gymnasium's own advice for these names a pip command that is not ours.
EXTRAS = {"Box2D": "box2d"}


def seed_global_generators(rng: np.random.Generator) -> None:
    """Many envs draw from `random` or `np.random` instead of their own generator."""
    random.seed(int(rng.integers(2**32)))
    np.random.seed(rng.integers(2**32))


def make_env(config: EnvConfig, max_episode_steps: int | None = None, **extra: Any) -> gym.Env:
    """One env with its wrappers. Atari games are made by `make_envs` alone."""
    if config.id.startswith("MinAtar/") and config.id not in gym.registry:
        pkgutil.resolve_name("minatar.gym:register_envs")()
    if references.split(config.id):
        env = references.load(config.id)(**config.kwargs | extra)
    else:
        env = gym.make(config.id, disable_env_checker=True, **config.kwargs | extra)
    if not isinstance(env, gym.Env):
        raise UsageError(f"env.id {config.id} gives a {type(env).__name__}, which is not a gymnasium.Env")
    for wrapper in config.wrappers:
        name = wrapper.name if ":" in wrapper.name else f"gymnasium.wrappers:{wrapper.name}"
        env = (references.load(name) if references.split(name) else pkgutil.resolve_name(name))(env, **wrapper.kwargs)
    return gym.wrappers.TimeLimit(env, max_episode_steps) if max_episode_steps else env


def describe_env(config: EnvConfig) -> tuple[EnvConfig, EnvSpec]:
    """The config with every Atari setting written out, and the env's spec."""
    try:
        if registered := atari.registration(config.id):
            chosen = atari.settings(config, registered)
            with closing(atari.AtariEnvs(registered["game"], chosen, np.zeros(1, np.int32))) as envs:
                return config.model_copy(update={"kwargs": chosen}), envs.spec()
        with make_env(config) as env:
            return config, spec_of(env)
    except UsageError:
        raise
    except Exception as error:
        extra = next((name for module, name in EXTRAS.items() if module in str(error)), None)
        cause = f"it needs an extra: pip install 'qfleet[{extra}]'" if extra else references.explain(error)
        raise UsageError(f"env.id {config.id} could not be made: {cause}") from error


def make_envs(
    config: EnvConfig,
    spec: EnvSpec,
    count: int,
    rng: np.random.Generator,
    *,
    meter: Meter | None = None,
    max_episode_steps: int | None = None,
) -> Envs:
    seeds = rng.integers(2**31 - 1, size=count, dtype=np.int32)
    if spec.frames_per_step and (registered := atari.registration(config.id)):
        return atari.AtariEnvs(registered["game"], atari.settings(config, registered), seeds, max_episode_steps)
    return GymEnvs(lambda: make_env(config, max_episode_steps), spec, seeds, config.log_info, meter or Meter())
