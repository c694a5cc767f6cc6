"""The examples, trained from their files and then run as scripts."""

import re
import runpy
import sys

import imageio.v2 as imageio
import pytest
from usage_kit import EXAMPLES, QUIET, optimal_values, trained

import qfleet
from qfleet_core import references


def run_script(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_the_inventory_policy_beats_the_best_base_stock_rule(tmp_path, capsys, monkeypatch):
    """On a shorter horizon, which needs fewer steps. The env raises on an illegal order, in training and scoring."""
    shorter = {
        "agent.gamma": 0.92,
        "stop.env_steps": 36_000,
        "exploration.env_steps": 8000,
        "learner.decay_steps": 2200,
    }
    run = trained(tmp_path, EXAMPLES / "inventory.yaml", QUIET | shorter | {"eval.episodes": 0})
    run_script(monkeypatch, "inventory.py", run, 30)
    rule, learned = map(float, re.findall(r": ([\d.]+)", capsys.readouterr().out))
    assert learned > rule > 0


def test_the_mouse_learns_the_values_that_value_iteration_gives(tmp_path, monkeypatch):
    run = trained(tmp_path, EXAMPLES / "maze.yaml", QUIET | {"eval.episodes": 0})
    maze, policy = references.load(f"{EXAMPLES}/maze.py:Maze")(), qfleet.load_policy(run)
    best, followed = (optimal_values(maze.P, 0.99, actions) for actions in (None, list(map(policy.act, maze.P))))
    for state in maze.starts:
        assert policy.q_values(state).max() == pytest.approx(best[state], abs=0.05)
        assert followed[state] == pytest.approx(best[state])
    run_script(monkeypatch, "draw_maze.py", run, tmp_path / "maze.png")
    assert (imageio.imread(tmp_path / "maze.png")[..., :3] == (250, 200, 40)).all(axis=2).sum() > 2000  # the cheese
