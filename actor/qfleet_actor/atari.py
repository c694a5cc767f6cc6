"""Atari games on ale-py's native vector env."""

from typing import Any

import gymnasium as gym
import numpy as np

from qfleet_actor.envs import Step
from qfleet_core import spaces
from qfleet_core.config import EnvConfig
from qfleet_core.errors import UsageError
from qfleet_core.specs import OBSERVATION, Arrays, EnvSpec

DEFAULTS: dict[str, Any] = {
    "frameskip": 4,
    "repeat_action_probability": 0.0,
    "full_action_space": False,
    "noop_max": 30,
    "use_fire_reset": True,
    "max_num_frames_per_episode": 108_000,
    "img_height": 84,
    "img_width": 84,
    "stack_num": 4,
    "maxpool": True,
}


def registration(env_id: str) -> dict[str, Any] | None:
    """The arguments that ale-py registered this id with, or None if it is not an Atari game."""
    import ale_py

    gym.register_envs(ale_py)
    spec = gym.registry.get(env_id.removeprefix("ale_py:"))
    return spec.kwargs if spec and str(spec.entry_point).startswith("ale_py") else None


def settings(config: EnvConfig, registered: dict[str, Any]) -> dict[str, Any]:
    """Every setting of the emulator and its preprocessing, from the id and `env.kwargs`."""
    if unknown := config.kwargs.keys() - DEFAULTS.keys():
        raise UsageError(f"env.kwargs.{min(unknown)} is not an Atari setting; those are: {', '.join(DEFAULTS)}")
    if config.wrappers or config.log_info:
        raise UsageError(
            "env.wrappers and env.log_info do not apply to Atari games, which are preprocessed natively; "
            f"set env.kwargs instead ({', '.join(DEFAULTS)})"
        )
    if not isinstance(registered["frameskip"], int) and "frameskip" not in config.kwargs:
        raise UsageError(
            f"env.id {config.id} skips a random number of frames, which is not supported; "
            "use its ALE/...-v5 or ...NoFrameskip-v4 id"
        )
    # A NoFrameskip id leaves skipping to the preprocessing, so both kinds of id come to one skip of four.
    from_id = {key: registered[key] for key in DEFAULTS.keys() - {"frameskip"} if key in registered}
    chosen = DEFAULTS | from_id | config.kwargs
    for key, value in chosen.items():
        if isinstance(DEFAULTS[key], bool):
            valid, expected = isinstance(value, bool), "true or false"
        elif isinstance(DEFAULTS[key], float):
            valid, expected = isinstance(value, int | float) and 0 <= value <= 1, "a number from 0 to 1"
        else:
            least = 0 if key == "noop_max" else 1
            valid, expected = isinstance(value, int) and value >= least, f"a whole number, at least {least}"
        if not valid:
            raise UsageError(f"env.kwargs.{key} is {value!r}; expected {expected}")
    return chosen


class AtariEnvs:
    def __init__(
        self, game: str, chosen: dict[str, Any], seeds: np.ndarray, max_episode_steps: int | None = None
    ) -> None:
        from ale_py import ALEInterface, LoggerMode
        from ale_py.vector_env import AtariVectorEnv

        ALEInterface.setLoggerMode(LoggerMode.Error)
        if max_episode_steps:
            frames = min(chosen["max_num_frames_per_episode"], max_episode_steps * chosen["frameskip"])
            chosen = chosen | {"max_num_frames_per_episode": frames}
        self.count, self._frameskip = len(seeds), chosen["frameskip"]
        self._seeds: np.ndarray | None = seeds
        self._lives = np.zeros(self.count, np.int32)
        # The env's own clipping and life handling would hide the score and restart the game at each lost life.
        self._envs = AtariVectorEnv(
            game, self.count, num_threads=1, autoreset_mode="SameStep", reward_clipping=False, **chosen
        )

    def spec(self) -> EnvSpec:
        space: Any = self._envs.single_observation_space
        actions: Any = self._envs.single_action_space
        leaves = tuple(spaces.leaves_of(space, stack=space.shape[0]))
        return EnvSpec(leaves, int(actions.n), 0, None, self._frameskip, spaces.describe(space))

    def reset(self) -> Arrays:
        observation, info = self._envs.reset(seed=self._seeds)
        self._seeds, self._lives = None, info["lives"]
        return {OBSERVATION: observation}

    def step(self, actions: np.ndarray) -> Step:
        observation, reward, terminated, truncated, info = self._envs.step(actions)
        ended = terminated | truncated
        life_lost, self._lives = (info["lives"] < self._lives) & ~ended, info["lives"]
        final = {OBSERVATION: info["final_obs"][ended]} if ended.any() else {}
        return Step({OBSERVATION: observation}, reward.astype(np.float64), terminated, truncated, final, life_lost)

    def close(self) -> None:
        self._envs.close()
