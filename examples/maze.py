"""A mouse in a maze, which has to find the cheese and keep out of the traps."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LAYOUT = (
    "...#.....",
    ".#.#.###.",
    ".#...#C..",
    ".###.###T",
    "...#.....",
    "T#.#.#.#.",
    ".....#...",
)
WALL, CHEESE, TRAP = "#", "C", "T"
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left
REWARDS = {CHEESE: 1.0, TRAP: -1.0}
STEP_REWARD = -0.02
COLOURS = {".": (240, 240, 235), WALL: (50, 50, 60), CHEESE: (250, 200, 40), TRAP: (200, 60, 50)}
MOUSE_COLOUR = (120, 130, 150)


class Maze(gym.Env):
    """The observation is the number of the mouse's cell. It starts anywhere, and the cheese or a trap ends the episode.

    With probability `slip` it goes to one side of where it meant to. As in Gymnasium's toy-text envs,
    `P[state][action]` lists each outcome as (probability, next state, reward, terminated).
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(self, slip: float = 0.0, max_steps: int = 100, render_mode: str | None = None) -> None:
        self.slip, self.max_steps, self.render_mode = slip, max_steps, render_mode
        self.cells = [(y, x) for y, row in enumerate(LAYOUT) for x, mark in enumerate(row) if mark != WALL]
        self.marks = [LAYOUT[y][x] for y, x in self.cells]
        self.starts = [state for state, mark in enumerate(self.marks) if mark not in REWARDS]
        self.observation_space = spaces.Discrete(len(self.cells))
        self.action_space = spaces.Discrete(len(MOVES))
        self.P = {s: {a: self._outcomes(s, a) for a in range(len(MOVES))} for s in range(len(self.cells))}

    def _outcomes(self, state: int, action: int) -> list[tuple[float, int, float, bool]]:
        if self.marks[state] in REWARDS:
            return [(1.0, state, 0.0, True)]
        outcomes = []
        for turn, probability in (0, 1 - self.slip), (-1, self.slip / 2), (1, self.slip / 2):
            (y, x), (down, right) = self.cells[state], MOVES[(action + turn) % len(MOVES)]
            reached = self.cells.index((y + down, x + right)) if (y + down, x + right) in self.cells else state
            mark = self.marks[reached]
            if probability:
                outcomes.append((probability, reached, REWARDS.get(mark, STEP_REWARD), mark in REWARDS))
        return outcomes

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.steps = self.starts[self.np_random.integers(len(self.starts))], 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        draw = self.np_random.random()
        for outcome in self.P[self.state][action]:
            if (draw := draw - outcome[0]) < 0:
                break
        _, self.state, reward, terminated = outcome
        self.steps += 1
        return self.state, reward, terminated, self.steps >= self.max_steps, {}

    def render(self) -> np.ndarray:
        picture = np.array([[COLOURS[mark] for mark in row] for row in LAYOUT], np.uint8)
        picture[self.cells[self.state]] = MOUSE_COLOUR
        return picture
