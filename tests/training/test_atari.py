"""qfleet's Atari preprocessing against ale-py's own vector env."""

import gymnasium as gym
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv

from qfleet_actor.atari import DEFAULTS, AtariEnvs, registration
from qfleet_actor.making import describe_env
from qfleet_core.config import EnvConfig
from qfleet_core.errors import UsageError


@pytest.mark.parametrize(
    ("game", "changes", "steps"),
    [
        ("breakout", {}, 600),
        ("pong", {"repeat_action_probability": 0.25}, 200),
        ("enduro", {"max_num_frames_per_episode": 602}, 200),
        ("ms_pacman", {"full_action_space": True, "maxpool": False, "stack_num": 2}, 400),
        ("air_raid", {"frameskip": 1, "use_fire_reset": False, "img_height": 64}, 200),
    ],
)
def test_a_game_plays_as_in_ales_vector_env(game, changes, steps):
    chosen, rng = DEFAULTS | {"noop_max": 0} | changes, np.random.default_rng(0)
    ours = AtariEnvs(game, chosen, np.array([7]))
    theirs = AtariVectorEnv(game, 1, num_threads=1, autoreset_mode="SameStep", reward_clipping=False, **chosen)
    first, info = theirs.reset(seed=7)
    np.testing.assert_array_equal(ours.reset()["observation"], first)
    for action in rng.integers(theirs.single_action_space.n, size=(steps, 1)):
        lives, step = info["lives"], ours.step(action)
        observation, reward, terminated, truncated, info = theirs.step(action)
        np.testing.assert_array_equal(step.observation["observation"], observation)
        assert (step.reward, step.terminated, step.truncated) == (reward, terminated, truncated)
        assert step.life_lost == (info["lives"] < lives and not step.final)
        if step.final:  # the newest frame of theirs is from before the last step
            np.testing.assert_array_equal(step.final["observation"][:, :-1], info["final_obs"][:, :-1])


def test_games_open_with_up_to_29_frames_of_waiting():
    game, waits = AtariEnvs("pong", DEFAULTS, np.array([0])).games[0], set()
    for _ in range(100):
        game.reset()
        waits.add(game.ale.getEpisodeFrameNumber())
    assert len(waits) > 20 and waits <= set(range(1, 30))


def test_a_game_under_an_id_of_the_users_is_refused(monkeypatch):
    spec = gym.envs.registration.EnvSpec("My-v0", "ale_py.env:AtariEnv", kwargs={"game": "pong", "mode": 1})
    monkeypatch.setitem(gym.registry, spec.id, spec)
    with pytest.raises(UsageError, match="not one of ale-py's own ids"):
        registration(spec.id)
    stock = [name for name, other in gym.registry.items() if "ale_py" in str(other.entry_point) and other is not spec]
    assert len(stock) > 200 and all(map(registration, stock))


@pytest.mark.parametrize("kwargs", [{"frameskip": 0}, {"maxpool": "no"}, {"stack_num": True}, {"img_height": 10**9}])
def test_a_wrong_setting_is_refused_by_name(kwargs):
    with pytest.raises(UsageError, match=f"env.kwargs.{min(kwargs)} is "):
        describe_env(EnvConfig(id="ALE/Pong-v5", kwargs=kwargs))
