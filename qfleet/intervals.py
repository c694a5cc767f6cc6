"""Estimates from a few noisy scores, with percentile bootstrap intervals (Agarwal et al. 2021)."""

from collections.abc import Callable, Sequence

import numpy as np

RESAMPLES = 2000
Statistic = Callable[[np.ndarray], float]


def interquartile_mean(values: np.ndarray) -> float:
    """The mean of what is left without the lowest and the highest quarter, each rounded down to whole values."""
    cut = len(values) // 4
    return float(np.sort(values)[cut : len(values) - cut].mean())


def interval(statistic: Statistic, tasks: Sequence[Sequence[np.ndarray]], rng: np.random.Generator) -> list[float]:
    """The 95% interval of a statistic of run means. `tasks[t][r]` holds the episode scores of task t's run r.

    Runs are redrawn within each task, and episodes within each drawn run.
    """

    def redrawn(runs: Sequence[np.ndarray]) -> list[float]:
        drawn = (runs[index] for index in rng.integers(len(runs), size=len(runs)))
        return [scores[rng.integers(len(scores), size=len(scores))].mean() for scores in drawn]

    estimates = [statistic(np.concatenate([redrawn(runs) for runs in tasks])) for _ in range(RESAMPLES)]
    return np.percentile(estimates, [2.5, 97.5]).tolist()
