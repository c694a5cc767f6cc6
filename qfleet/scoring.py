"""Scores of saved policies on fresh episodes."""

import os
from collections import defaultdict
from contextlib import closing
from numbers import Integral
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from qfleet import atari_scores, seeds
from qfleet.intervals import interquartile_mean, interval
from qfleet.policy import Policy, load_policy
from qfleet.storage.checkpoints import Which
from qfleet_actor import atari
from qfleet_actor.episodes import Player, finish, spread
from qfleet_actor.making import cause_of, describe_env, global_generators_seeded
from qfleet_core import references
from qfleet_core.config import EnvConfig
from qfleet_core.errors import RunFailed, UsageError
from qfleet_core.records import Stream, generator


class Estimate(TypedDict):
    mean: float
    ci95: list[float]
    iqm: NotRequired[float]
    iqm_ci95: NotRequired[list[float]]


class Score(TypedDict):
    """What `qfleet eval --json` prints. Raw returns of different games are not averaged, and are None."""

    mean_return: float | None
    ci95: list[float] | None
    episodes: int
    capped_episodes: int
    human_normalised: NotRequired[Estimate]
    # Of one run:
    run: NotRequired[str]
    env: NotRequired[str]
    learner_steps: NotRequired[int]
    returns: NotRequired[list[float]]
    # Of several:
    iqm_return: NotRequired[float | None]
    iqm_ci95: NotRequired[list[float] | None]
    runs: NotRequired[list["Score"]]


def evaluate(*runs: str | os.PathLike[str], episodes: int = 30, checkpoint: Which = "latest", seed: int = 0) -> Score:
    """Play `episodes` greedy episodes with each run's policy. A folder made by `--seeds` stands for its runs.

    The episodes follow from `seed` and the run's own, and are not among those that training played or scored.
    """
    paths = [path for run in runs for path in seeds.runs_in(run)]
    if not (paths and isinstance(episodes, Integral) and isinstance(seed, Integral) and episodes > 0 and seed >= 0):
        raise UsageError("evaluate needs at least one run, and whole numbers: episodes from 1 and a seed from 0")
    if twice := [path for index, path in enumerate(paths) if path.resolve() in map(Path.resolve, paths[:index])]:
        raise UsageError(f"{twice[0]} is given twice, and would count as two seeds; give it once")
    policies = [load_policy(path, checkpoint) for path in paths]
    tasks = [_game(policy) or policy.config.env.id.rpartition(":")[2] for policy in policies]
    if len(set(tasks)) > 1 and not all(map(_game, policies)):
        raise UsageError(
            f"returns of {' and '.join(sorted(set(tasks)))} cannot be averaged; score each env's runs alone"
        )
    setups = [_setup(policy.config.env) for policy in policies]
    for path, task, setup in zip(paths, tasks, setups, strict=True):
        first = tasks.index(task)
        if differing := [key for key in setup if setup[key] != setups[first][key]]:
            raise UsageError(f"{paths[first]} and {path} differ in {differing[0]}, so their returns cannot be averaged")
    scores = [_score(path, policy, episodes, seed) for path, policy in zip(paths, policies, strict=True)]
    return scores[0] if len(scores) == 1 else _summary(scores, tasks)


def _setup(env: EnvConfig) -> dict[str, Any]:
    """What makes two envs of one name the same task. A file counts by its content, wherever it lies."""

    def content(reference: str) -> bytes | None:
        return parts[0].read_bytes() if (parts := references.split(reference)) and parts[0].is_file() else None

    wrappers = [(wrapper.name.rpartition(":")[2], wrapper.kwargs) for wrapper in env.wrappers]
    return {"the env's source": content(env.id), "env.kwargs": env.kwargs, "env.wrappers": wrappers}


def _game(policy: Policy) -> str | None:
    """The Atari game, if it has reference scores."""
    registered = atari.registration(policy.config.env.id) if policy.spec.frames_per_step else None
    return registered["game"] if registered and registered["game"] in atari_scores.RANDOM_AND_HUMAN else None


def _score(path: Path, policy: Policy, episodes: int, seed: int) -> Score:
    config, rng = policy.config, generator(policy.config.seed, Stream.USER_EVALUATION, seed)
    try:
        spec = describe_env(config.env)[1]
    except UsageError as error:
        raise UsageError(f"{error}. If a file has moved, correct its path in {path / 'config.yaml'}") from error
    if not policy.spec.fits(spec):
        raise UsageError(f"{config.env.id} now has other spaces than when {path} was trained")
    try:
        with global_generators_seeded(rng), closing(Player(config, policy.spec, spread(episodes), rng)) as player:
            played = finish(player.play(policy.predictor, episodes))
    except references.FAILURES as error:
        raise RunFailed(f"{config.env.id} failed while {path} was scored: {cause_of(error)}") from error
    returns = np.array(played.returns)
    estimate = _estimate([[returns]])
    score = Score(
        mean_return=estimate["mean"],
        ci95=estimate["ci95"],
        episodes=len(returns),
        capped_episodes=played.capped,
        run=str(path),
        env=config.env.id,
        learner_steps=played.version.learner_steps,
        returns=played.returns,
    )
    if game := _game(policy):
        score["human_normalised"] = _estimate([[atari_scores.human_normalised(game, returns)]])
    return score


def _estimate(tasks: list[list[np.ndarray]]) -> Estimate:
    rng = np.random.default_rng(0)
    means = np.array([scores.mean() for runs in tasks for scores in runs])
    estimate = Estimate(mean=float(means.mean()), ci95=interval(np.mean, tasks, rng))
    if len(means) > 1:
        estimate["iqm"], estimate["iqm_ci95"] = interquartile_mean(means), interval(interquartile_mean, tasks, rng)
    return estimate


def _summary(scores: list[Score], tasks: list[str]) -> Score:
    returns = defaultdict(list)
    for task, score in zip(tasks, scores, strict=True):
        returns[task].append(np.array(score["returns"]))
    raw: Any = _estimate(list(returns.values())) if len(returns) == 1 else {}
    summary = Score(
        mean_return=raw.get("mean"),
        ci95=raw.get("ci95"),
        iqm_return=raw.get("iqm"),
        iqm_ci95=raw.get("iqm_ci95"),
        episodes=sum(score["episodes"] for score in scores),
        capped_episodes=sum(score["capped_episodes"] for score in scores),
        runs=scores,
    )
    if all("human_normalised" in score for score in scores):
        games = [[atari_scores.human_normalised(game, run) for run in runs] for game, runs in returns.items()]
        summary["human_normalised"] = _estimate(games)
    return summary


def to_text(score: Score) -> str:
    def with_interval(value: Any, bounds: Any) -> str:
        return f"{value:.5g} (95% interval {bounds[0]:.5g} to {bounds[1]:.5g})"

    lines = [to_text(run) for run in score.get("runs", [])]
    lines.append(f"{score.get('run') or f'{len(lines)} runs'}, {score['episodes']} episodes")
    rows = [("mean return", score["mean_return"], score["ci95"])]
    rows.append(("interquartile mean of runs", score.get("iqm_return"), score.get("iqm_ci95")))
    if normalised := score.get("human_normalised"):
        rows.append(("human-normalised mean", normalised["mean"], normalised["ci95"]))
        rows.append(("human-normalised interquartile mean", normalised.get("iqm"), normalised.get("iqm_ci95")))
    lines += [f"  {label} {with_interval(value, bounds)}" for label, value, bounds in rows if value is not None]
    if score["capped_episodes"]:
        lines.append(f"  {score['capped_episodes']} of them were cut at eval.max_episode_steps")
    return "\n".join(lines)
