"""Draws the manual's charts from what `benchmarks.training` and `benchmarks.learning` last measured."""

import itertools
import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.compare import HERE
from benchmarks.learning import exploring_return
from benchmarks.recordings import WORK

IMAGES = HERE.parent / "docs" / "images"
# Mean training returns of five runs with sticky actions, from the baseline data of Google's Dopamine (Apache-2.0).
DOPAMINE_FRAMES = 1, 2, 4
DOPAMINE = {
    "Pong": {"DQN": (-20.3, -19.1, -16.6), "Rainbow": (-20.4, -20.6, -16.5)},
    "Breakout": {"DQN": (1.6, 3.1, 6.7), "Rainbow": (1.8, 4.5, 15.6)},
    "Freeway": {"DQN": (0.0, 1.3, 2.6), "Rainbow": (0.3, 8.2, 27.5)},
    "MsPacman": {"DQN": (386.7, 932.8, 1507.7), "Rainbow": (454.2, 1244.2, 1918.6)},
}


def throughput() -> None:
    figure, panels = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
    for panel, peer in zip(panels, ("SB3", "RLlib"), strict=True):
        races = {path.stem: json.loads(path.read_text()) for path in sorted(WORK.glob(f"race *-v5 * {peer}.json"))}
        places = np.arange(len(races))
        for offset, name, colour in (-0.2, "qfleet", "#2563eb"), (0.2, peer, "#9ca3af"):
            rates = [rows[name]["samples_per_s"] / int(race.split()[2]) for race, rows in races.items()]
            panel.bar_label(panel.barh(places + offset, rates, 0.4, color=colour, label=name), fmt=" {:,.0f}")
        labels = [f"{game.removesuffix('-v5')}, ratio {ratio}" for _, game, ratio, _ in map(str.split, races)]
        panel.set_yticks(places, labels)
        panel.set(xlabel="env steps per second", title="Plain DQN" if peer == "SB3" else "The Ape-X update")
        panel.margins(x=0.15)
        panel.invert_yaxis()
        panel.legend(frameon=False, loc="lower right")
    figure.savefig(IMAGES / "throughput.png")


def pong() -> None:
    figure, panel = plt.subplots(figsize=(7, 3.4), layout="constrained")
    for path in sorted(WORK.glob("pong-*.json")):
        rows = [row for row in json.loads(path.read_text()) if row.get("eval_return") is not None]
        fresh = {row["evaluations"]: row for row in reversed(rows)}.values()
        minutes, scores = zip(*((row["seconds"] / 60, row["eval_return"]) for row in fresh), strict=True)
        panel.plot(minutes, scores, marker=".", label=f"seed {path.stem.partition('-')[2]}")
    panel.axhline(18, color="#9ca3af", linestyle=":")
    panel.set(xlabel="minutes from the command", ylabel="greedy score", title="qfleet train pong, on 2 CPU cores")
    panel.set_xlim(left=0)
    panel.legend(frameon=False, loc="lower right")
    figure.savefig(IMAGES / "pong.png")


def curve(path: Path, points: int) -> tuple[np.ndarray, list[float]]:
    """Env steps, and the mean return of the exploring episodes that ended since the point before."""
    rows = json.loads(path.read_text())
    edges = np.linspace(0, rows[-1]["env_steps"], points + 1)
    return edges[1:], [exploring_return(rows, *span) for span in itertools.pairwise(edges)]


def atari() -> None:
    figure, panels = plt.subplots(1, len(DOPAMINE), figsize=(11, 2.9), layout="constrained")
    for panel, (game, published) in zip(panels, DOPAMINE.items(), strict=True):
        for seed, path in enumerate(sorted(WORK.glob(f"{game}-v5-*.json"))):
            steps, returns = curve(path, 8)
            panel.plot(steps * 4e-6, returns, marker=".", color="#2563eb", label=None if seed else "qfleet")
        for (name, returns), colour in zip(published.items(), ("#9ca3af", "#d97706"), strict=True):
            panel.plot(DOPAMINE_FRAMES, returns, marker=".", color=colour, label=f"Dopamine {name}")
        panel.set(title=game, xlabel="million frames", xlim=(0, None))
    panels[0].set_ylabel("exploring return")
    figure.legend(*panels[0].get_legend_handles_labels(), frameon=False, loc="outside lower center", ncols=3)
    figure.savefig(IMAGES / "atari.png")


def actors() -> None:
    figure, panel = plt.subplots(figsize=(7, 3.2), layout="constrained")
    for index, name in enumerate(["--local", "1 actors", "2 actors", "6 actors"]):
        for seed, path in enumerate(sorted(WORK.glob(f"{name}-*.json"))):
            label = None if seed else name.replace("1 actors", "1 actor")
            panel.plot(*curve(path, 6), marker=".", color=f"C{index}", label=label)
    panel.set(xlabel="env steps", ylabel="exploring return", title="Acrobot, a line for each seed")
    panel.legend(frameon=False, loc="lower right")
    figure.savefig(IMAGES / "actors.png")


if __name__ == "__main__":
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    throughput()
    pong()
    atari()
    actors()
