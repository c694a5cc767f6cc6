"""From the `env` section of a config to running environments."""

import difflib
import inspect
import pkgutil
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from qfleet_actor import atari
from qfleet_actor.envs import Envs, registered_as
from qfleet_actor.gym_envs import GymEnvs, MaskInInfo, observes_mask, spec_of
from qfleet_core import references
from qfleet_core.config import EnvConfig, WrapperConfig
from qfleet_core.errors import UsageError
from qfleet_core.meter import Meter
from qfleet_core.specs import EnvSpec

# Gymnasium's own advice for these names a pip command that is not ours.
EXTRAS = {
    "Box2D": "'qfleet[box2d]', with swig and g++ installed",
    "'minatar": "'qfleet[minatar]'",
    "pygame": "'qfleet[video]'",
}
FLAG_WORDS = {"yes": True, "on": True, "no": False, "off": False}


def seed_global_generators(rng: np.random.Generator) -> None:
    """Many envs draw from `random` or `np.random` instead of their own generator."""
    random.seed(int(rng.integers(2**32)))
    np.random.seed(rng.integers(2**32))


@contextmanager
def global_generators_seeded(rng: np.random.Generator) -> Iterator[None]:
    """For the caller's own process, whose streams are put back afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    seed_global_generators(rng.spawn(1)[0])
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _suggestion(name: str, known: Iterable[str], otherwise: str) -> str:
    spellings = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), spellings, 1)
    return f"did you mean {spellings[close[0]]}?" if close else otherwise


def _source(env_id: str) -> gym.envs.registration.EnvSpec | Callable[..., Any]:
    """The registration that an id stands for, or the class or function that it names."""
    where, _, name = env_id.rpartition(":")
    if where and (hasattr(references.module_of(env_id), name) or (name.isidentifier() and not registered_as(name))):
        return references.load(env_id)
    if name.endswith(".py"):
        raise UsageError(f"env.id {name} names a file but nothing in it; write {name}:Class")
    if name.startswith("MinAtar/") and name not in gym.registry:
        pkgutil.resolve_name("minatar.gym:register_envs")()
    if not (registered := registered_as(name)):
        advice = _suggestion(name, gym.registry, "for an env of your own, write file.py:Class or module:Id")
        raise UsageError(f"env.id {env_id} is not a registered Gymnasium id; {advice}")
    return registered


def _wrapped(env: gym.Env, wrapper: WrapperConfig) -> gym.Env:
    if ":" in wrapper.name:
        return references.load(wrapper.name)(env, **wrapper.kwargs)
    if wrapper.name not in gym.wrappers.__all__:
        advice = _suggestion(wrapper.name, gym.wrappers.__all__, "for one of your own, write file.py:Class")
        raise UsageError(f"env.wrappers names {wrapper.name}, which is not in gymnasium.wrappers; {advice}")
    # Gymnasium insists on tuples for shapes, and YAML has only lists.
    kwargs = {key: tuple(value) if isinstance(value, list) else value for key, value in wrapper.kwargs.items()}
    return getattr(gym.wrappers, wrapper.name)(env, **kwargs)


def make_env(config: EnvConfig, max_episode_steps: int | None = None, **extra: Any) -> gym.Env:
    """One env with its wrappers. Atari games are made by `make_envs` alone."""
    source, kwargs = _source(config.id), config.model_dump()["kwargs"] | extra  # a copy, which the env may change
    env = source(**kwargs) if callable(source) else gym.make(source.id, **{"disable_env_checker": True} | kwargs)
    if not isinstance(env, gym.Env):
        raise UsageError(f"env.id {config.id} gives a {type(env).__name__}, which is not a gymnasium.Env")
    if config.wrappers and observes_mask(env.observation_space):
        env = MaskInInfo(env)
    for wrapper in config.wrappers:
        env = _wrapped(env, wrapper)
    return gym.wrappers.TimeLimit(env, max_episode_steps) if max_episode_steps else env


def _checked_kwargs(config: EnvConfig) -> dict[str, Any]:
    """Held against the constructor's signature: `no` is a word in YAML, and an env would take it for true."""
    source: Any = _source(config.id)
    parameters: dict[str, inspect.Parameter] = {}
    if not callable(source):
        parameters |= {key: value for key, value in inspect.signature(gym.make).parameters.items() if key != "kwargs"}
        source = source.entry_point if callable(source.entry_point) else pkgutil.resolve_name(source.entry_point)
    parameters |= inspect.signature(source).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    kwargs = dict(config.kwargs)
    for key, value in config.kwargs.items():
        if not (parameter := parameters.get(key)):
            if not takes_any:
                advice = _suggestion(key, parameters, f"it takes: {', '.join(parameters) or 'none'}")
                raise UsageError(f"env.kwargs.{key} is not an argument of {config.id}; {advice}")
        elif isinstance(value, str) and (isinstance(parameter.default, bool) or parameter.annotation in (bool, "bool")):
            if value.lower() not in FLAG_WORDS:
                raise UsageError(f"env.kwargs.{key} is the text {value!r}; expected true or false, without quotes")
            kwargs[key] = FLAG_WORDS[value.lower()]
    return kwargs


def describe_env(config: EnvConfig) -> tuple[EnvConfig, EnvSpec]:
    """The config with its kwargs as the env gets them, every Atari setting included, and the env's spec."""
    with references.blaming(f"env.id {config.id} could not be made", cause=cause_of):
        if registered := atari.registration(config.id):
            chosen = atari.settings(config, registered)
            with closing(atari.AtariEnvs(registered["game"], chosen, np.zeros(1, np.int32))) as envs:
                return config.model_copy(update={"kwargs": chosen}), envs.spec()
        if config.kwargs:
            config = config.model_copy(update={"kwargs": _checked_kwargs(config)})
        with closing(make_env(config)) as env:
            return config, spec_of(env)


def cause_of(error: BaseException) -> str:
    """One line on why an env failed, which names the extra to install where that is the reason."""
    missing = isinstance(error, ImportError | gym.error.DependencyNotInstalled)
    extra = next((name for module, name in EXTRAS.items() if missing and module in str(error)), None)
    return f"it needs an extra: pip install {extra}" if extra else references.explain(error)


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
