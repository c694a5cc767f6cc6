"""Seeded random play of Atari games, recorded once and kept in benchmarks/.work."""

from pathlib import Path

import numpy as np
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode

GAMES = {"Pong": "pong", "MsPacman": "ms_pacman", "Enduro": "enduro"}
ENVS = 8
VECTOR_STEPS = 3400  # a game of Enduro passes through day, snow, night and fog in about 3,300
WORK = Path(__file__).parent / ".work"


def recording(game: str) -> Path:
    """An .npz of frames, actions, rewards and ends, each [VECTOR_STEPS, ENVS, ...]."""
    path = WORK / f"{game}-{VECTOR_STEPS}x{ENVS}.npz"
    if not path.exists():
        WORK.mkdir(exist_ok=True)
        unfinished = path.with_suffix(".part.npz")
        frames, actions, rewards, ends = _play(GAMES[game])
        np.savez(unfinished, frames=frames, actions=actions, rewards=rewards, ends=ends)
        unfinished.replace(path)
    return path


def _play(rom: str) -> list[np.ndarray]:
    envs = AtariVectorEnv(rom, ENVS, stack_num=1, autoreset_mode=AutoresetMode.SAME_STEP)
    choices = np.random.default_rng(0).integers(envs.single_action_space.n, size=(VECTOR_STEPS, ENVS))
    stacks, _ = envs.reset(seed=0)
    steps = []
    for actions in choices:
        frames = stacks[:, -1]
        stacks, rewards, terminated, truncated, _ = envs.step(actions)
        steps.append((frames, actions, rewards, terminated | truncated))
    envs.close()
    return [np.stack(column) for column in zip(*steps, strict=True)]


if __name__ == "__main__":
    for name in GAMES:
        print(recording(name))
