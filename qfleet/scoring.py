"""Scores of saved policies on fresh episodes."""

import os
from contextlib import closing
from typing import Any

import numpy as np

from qfleet.policy import load_policy
from qfleet.storage.checkpoints import Which
from qfleet_actor.episodes import Player, finish, spread
from qfleet_core.records import Stream, generator


def evaluate(run: str | os.PathLike[str], *, episodes: int = 30, checkpoint: Which = "latest") -> dict[str, Any]:
    policy = load_policy(run, checkpoint)
    rng = generator(policy.config.seed, Stream.USER_EVALUATION)
    with closing(Player(policy.config, policy.spec, spread(episodes), rng)) as player:
        returns = finish(player.play(policy.predictor, episodes)).returns
    means = rng.choice(returns, (2000, len(returns))).mean(axis=1)
    return {
        "mean_return": np.mean(returns),
        "episodes": len(returns),
        "ci95": np.percentile(means, [2.5, 97.5]).tolist(),
    }
