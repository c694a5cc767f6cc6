"""Epsilon-greedy choices."""

import numpy as np

from qfleet_core.config import ExplorationConfig


def epsilons(config: ExplorationConfig, *, env_steps: float, envs: int, actor: int, actor_count: int) -> np.ndarray:
    """One epsilon for each of an actor's envs.

    The ladder runs over all envs of the run. Actors take its rungs in turn, so each has the whole range and a
    slow or lost actor leaves no gap in it.
    """
    if config.kind == "schedule":
        return np.full(envs, config.start + (config.end - config.start) * min(1.0, env_steps / config.env_steps))
    actor_count = max(actor_count, actor + 1)
    rungs = (actor + actor_count * np.arange(envs)) / max(1, envs * actor_count - 1)
    return config.base ** (1 + config.alpha * rungs)


def choose(q: np.ndarray, epsilon: np.ndarray | float, rng: np.random.Generator) -> np.ndarray:
    """An action for each row of `q`. One whose value is minus infinity is forbidden, and never chosen."""
    draws = rng.random((len(q), q.shape[1] + 1))
    at_random = (draws[:, 1:] + (q > -np.inf)).argmax(axis=1)
    return np.where(draws[:, 0] < epsilon, at_random, q.argmax(axis=1))
