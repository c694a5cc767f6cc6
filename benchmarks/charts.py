"""Draws the manual's charts from what `benchmarks.training` and `benchmarks.learning pong` last measured."""

import json

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.compare import HERE
from benchmarks.recordings import WORK

IMAGES = HERE.parent / "docs" / "images"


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


if __name__ == "__main__":
    plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
    throughput()
    pong()
