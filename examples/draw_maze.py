"""Draws what a run has learned about the maze: each cell's value, and the move that it prefers there.

qfleet train examples/maze.yaml --run-dir runs/maze
python examples/draw_maze.py runs/maze maze.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from maze import CHEESE, COLOURS, LAYOUT, MOVES, TRAP, Maze

import qfleet


def draw(policy: qfleet.Policy) -> Figure:
    maze, figure = Maze(), Figure(figsize=(7.2, 5), layout="constrained")
    axes = figure.subplots()
    values = np.full((len(LAYOUT), len(LAYOUT[0])), np.nan)
    for state, (y, x) in enumerate(maze.cells):
        if name := {CHEESE: "cheese", TRAP: "trap"}.get(maze.marks[state]):
            axes.text(x, y, name, ha="center", va="center", weight="bold")
            continue
        values[y, x], (down, right) = policy.q_values(state).max(), MOVES[policy.act(state)]
        axes.arrow(x - right / 5, y - 0.1 - down / 5, right / 4, down / 4, head_width=0.15, head_length=0.15, fc="k")
        axes.text(x, y + 0.36, f"{values[y, x]:.2f}", ha="center", va="center", size=8)
    axes.imshow([[COLOURS[mark] for mark in row] for row in LAYOUT])
    shading = axes.imshow(values, cmap="summer_r", vmax=1)
    figure.colorbar(shading, label="learned value", shrink=0.85)
    axes.set(xticks=[], yticks=[], title="The mouse's values and moves")
    return figure


if __name__ == "__main__":
    draw(qfleet.load_policy(sys.argv[1])).savefig(sys.argv[2], dpi=100)
