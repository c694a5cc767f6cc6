"""Atari games on ale-py's emulator, with the usual preprocessing."""

from collections.abc import Iterable
from typing import Any

import gymnasium as gym
import numpy as np
from pydantic import BaseModel, Field, ValidationError

from qfleet_actor.envs import IDLE, Step, registered_as
from qfleet_actor.screens import Shrinker
from qfleet_core import spaces
from qfleet_core.config import EnvConfig
from qfleet_core.errors import UsageError
from qfleet_core.specs import OBSERVATION, Arrays, EnvSpec


class Settings(BaseModel, strict=True):
    frameskip: int = Field(4, ge=1, le=1000)
    repeat_action_probability: float = Field(0.0, ge=0, le=1)
    full_action_space: bool = False
    noop_max: int = Field(30, ge=0, le=10_000)
    use_fire_reset: bool = True
    max_num_frames_per_episode: int = Field(108_000, ge=1)
    img_height: int = Field(84, ge=1, le=1000)
    img_width: int = Field(84, ge=1, le=1000)
    stack_num: int = Field(4, ge=1, le=64)
    maxpool: bool = True


DEFAULTS: dict[str, Any] = {name: field.default for name, field in Settings.model_fields.items()}


def registration(env_id: str) -> dict[str, Any] | None:
    """The arguments that ale-py registered this id with, or None if it is not an Atari game."""
    import ale_py

    gym.register_envs(ale_py)
    spec = registered_as(env_id.removeprefix("ale_py:"))
    if not spec or not str(spec.entry_point).startswith("ale_py"):
        return None
    game = str(spec.kwargs.get("game")).replace("_", "")
    if spec.namespace != "ALE" and spec.name.removesuffix("NoFrameskip").lower() != game:
        raise UsageError(f"env.id {env_id} is not one of ale-py's own ids; use its ALE/...-v5 id, with env.kwargs")
    return spec.kwargs


def settings(config: EnvConfig, registered: dict[str, Any]) -> dict[str, Any]:
    """Every setting of the emulator and its preprocessing, from the id and `env.kwargs`."""
    if unknown := config.kwargs.keys() - DEFAULTS.keys():
        raise UsageError(f"env.kwargs.{min(unknown)} is not an Atari setting; those are: {', '.join(DEFAULTS)}")
    if config.wrappers or config.log_info:
        raise UsageError(
            "env.wrappers and env.log_info do not apply to Atari games, which are preprocessed by qfleet; "
            f"set env.kwargs instead ({', '.join(DEFAULTS)})"
        )
    if not isinstance(registered["frameskip"], int) and "frameskip" not in config.kwargs:
        raise UsageError(
            f"env.id {config.id} skips a random number of frames, which is not supported; "
            "use its ALE/...-v5 or ...NoFrameskip-v4 id"
        )
    # A NoFrameskip id leaves skipping to the preprocessing, so both kinds of id come to one skip of four.
    from_id = {key: registered[key] for key in DEFAULTS.keys() - {"frameskip"} if key in registered}
    try:
        return Settings.model_validate(from_id | config.kwargs).model_dump()
    except ValidationError as error:
        first = error.errors()[0]
        expected = first["msg"].replace("Input should", "it should")
        raise UsageError(f"env.kwargs.{first['loc'][0]} is {first['input']!r}: {expected}") from None


class Game:
    """One emulator, which keeps `frame` showing its newest preprocessed screen."""

    def __init__(self, name: str, chosen: dict[str, Any], seed: int, frame: np.ndarray) -> None:
        from ale_py import Action, ALEInterface, LoggerMode, roms

        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.ale = ale = ALEInterface()
        ale.setInt("random_seed", seed)
        ale.setFloat("repeat_action_probability", float(chosen["repeat_action_probability"]))
        ale.loadROM(str(roms.get_rom_path(name)))
        self.actions = ale.getLegalActionSet() if chosen["full_action_space"] else ale.getMinimalActionSet()
        fire = [Action.FIRE] if chosen["use_fire_reset"] and Action.FIRE in self.actions else []
        self._opening, self._least_opening = fire + [Action.NOOP] * chosen["noop_max"], len(fire)
        self._chosen, self._rng = chosen, np.random.default_rng(seed)
        self._shrinker, self._frames_left = Shrinker(ale.getScreenDims(), frame), 0

    def reset(self) -> None:
        self.ale.reset_game()
        for action in self._opening[: max(self._least_opening, self._rng.integers(self._chosen["noop_max"] or 1))]:
            self.ale.act(action)
            if self.ale.game_over():
                self.ale.reset_game()
        self._frames_left = self._chosen["max_num_frames_per_episode"]
        self._shrinker.screens[0] = 0
        self._look()

    def step(self, index: int) -> tuple[int, bool, bool]:
        """The reward, and whether the game terminated or was truncated. A game that is over stands still."""
        if index == IDLE:
            return 0, False, False
        ale, action, frames = self.ale, self.actions[index], min(self._chosen["frameskip"], self._frames_left)
        reward = sum(ale.act(action) for _ in range(frames - 1))
        if self._chosen["maxpool"] and self._chosen["frameskip"] > 1:
            ale.getScreenGrayscale(self._shrinker.screens[0])
        reward += ale.act(action)
        self._look()
        self._frames_left -= frames
        return reward, ale.game_over(), not (self._frames_left or ale.game_over())

    def _look(self) -> None:
        self.ale.getScreenGrayscale(self._shrinker.screens[1])
        self._shrinker.update()


class AtariEnvs:
    """Rewards are raw, a lost life does not end the episode, and an episode's first stack is padded with zeros."""

    def __init__(
        self, game: str, chosen: dict[str, Any], seeds: np.ndarray, max_episode_steps: int | None = None
    ) -> None:
        if max_episode_steps:
            frames = min(chosen["max_num_frames_per_episode"], max_episode_steps * chosen["frameskip"])
            chosen = chosen | {"max_num_frames_per_episode": frames}
        self.count, self._frameskip = len(seeds), chosen["frameskip"]
        self._stacks = np.zeros((self.count, chosen["stack_num"], chosen["img_height"], chosen["img_width"]), np.uint8)
        self._frames = self._stacks[:, 0].copy()
        self.games = [Game(game, chosen, int(seed), frame) for seed, frame in zip(seeds, self._frames, strict=True)]
        self._lives = np.zeros(self.count, int)

    def spec(self) -> EnvSpec:
        space = gym.spaces.Box(0, 255, self._stacks.shape[1:], np.uint8)
        leaves = tuple(spaces.leaves_of(space, stack=space.shape[0]))
        return EnvSpec(leaves, len(self.games[0].actions), 0, None, self._frameskip, spaces.describe(space))

    def reset(self) -> Arrays:
        self._stacks = np.empty_like(self._stacks)
        self._restart(range(self.count))
        return {OBSERVATION: self._stacks}

    def _restart(self, envs: Iterable[int]) -> None:
        for env in envs:
            self.games[env].reset()
            self._stacks[env, :-1], self._stacks[env, -1] = 0, self._frames[env]
            self._lives[env] = self.games[env].ale.lives()

    def step(self, actions: np.ndarray) -> Step:
        outcomes = [game.step(action) for game, action in zip(self.games, actions.tolist(), strict=True)]
        reward, terminated, truncated = map(np.array, zip(*outcomes, strict=True))
        self._stacks = np.concatenate([self._stacks[:, 1:], self._frames[:, None]], axis=1)
        ended, lives = terminated | truncated, np.array([game.ale.lives() for game in self.games])
        life_lost, self._lives = (lives < self._lives) & ~ended, lives
        final = {OBSERVATION: self._stacks[ended]} if ended.any() else {}
        self._restart(ended.nonzero()[0])
        return Step({OBSERVATION: self._stacks}, reward.astype(np.float64), terminated, truncated, final, life_lost)

    def close(self) -> None:
        self.games.clear()
