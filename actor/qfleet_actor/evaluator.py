"""The evaluator: scores the newest weights, within its share of the CPU."""

import functools
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

import numpy as np

from qfleet_actor.averaging import Averaged
from qfleet_actor.episodes import Player, spread
from qfleet_core.config import Config
from qfleet_core.meter import Meter
from qfleet_core.predictor import Predictor
from qfleet_core.records import Evaluation, Orders, Report, Version, Weights, WeightSource
from qfleet_core.specs import EnvSpec

FEWEST_BEFORE_CONFIRMING = 3


class Evaluator:
    """Plays at full speed, so that a score is fresh when it arrives, and then rests in proportion."""

    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        *,
        rng: np.random.Generator,
        weights: WeightSource,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._config, self._source, self._clock = config, weights, clock
        self._averaged = Averaged(weights, config.eval.average_steps)
        self._player_for = functools.partial(Player, config, spec, rng=rng)
        self._players: dict[int, Player] = {}
        self._player(config.eval.episodes)
        self._predictor = Predictor(config.network, spec)
        self._meter = Meter()
        self._results: deque[Evaluation] = deque()
        self._scored: Version | None = None
        self._best, self._rested_at = -np.inf, 0.0
        self._orders = Orders()
        self._leaving = self._done = False
        self._work = self._keep_scoring()

    def _player(self, episodes: int) -> Player:
        if (envs := spread(episodes)) not in self._players:
            self._players[envs] = self._player_for(envs)
        return self._players[envs]

    def follow(self, orders: Orders) -> None:
        self._orders = orders

    def step(self) -> bool:
        if self._orders.leave and not self._leaving:
            self._leaving, self._work = True, self._score_last()
        if not self._leaving:
            self._averaged.collect(self._orders.learner_steps)
        worked = next(self._work, False) is None
        self._meter.lap("playing" if worked else "resting")
        return worked

    def _keep_scoring(self) -> Iterator[bool | None]:
        """Yields None after an env step, and False when there is nothing to do."""
        while True:
            if weights := self._averaged(self._scored):
                evaluation = yield from self._score(weights, self._config.stop.eval_return)
                if evaluation.reached_mark:
                    return
                while self._clock() < self._rested_at:
                    yield False
            yield False

    def _score_last(self) -> Iterator[bool | None]:
        """The weights that the learner published as it left, which are those of the last checkpoint."""
        while (self._scored.learner_steps if self._scored else 0) != self._orders.learner_steps:
            if weights := self._source(self._scored):
                yield from self._score(weights, None)
            yield False
        self._done = True

    def _score(self, weights: Weights, mark: float | None) -> Generator[None, None, Evaluation]:
        settings, started = self._config.eval, self._clock()
        self._predictor.load(weights)
        # Confirming is dear, so one or two lucky episodes do not start it.
        for _ in range(math.ceil(FEWEST_BEFORE_CONFIRMING / settings.episodes)):
            evaluation = yield from self._player(settings.episodes).play(self._predictor, settings.episodes)
            if mark is None or evaluation.mean < mark:
                break
        # Confirming earns no rest: after a near miss, the next weights may well reach the mark.
        self._rested_at = started + (self._clock() - started) / settings.cpu_share
        if mark is not None and evaluation.mean >= mark:
            # Of many small evaluations one will pass by luck, so the mark is judged on fresh episodes.
            if fresh := settings.confirm_episodes:
                evaluation = yield from self._player(fresh).play(self._predictor, fresh, mark)
            evaluation = replace(evaluation, reached_mark=evaluation.mean >= mark)
        if evaluation.reached_mark or evaluation.mean >= self._best:
            self._best, evaluation = evaluation.mean, replace(evaluation, weights=weights)
        self._scored = weights.version
        self._meter.count(evaluations=1, episodes=len(evaluation.returns), capped_episodes=evaluation.capped)
        self._results.append(evaluation)
        return evaluation

    def report(self) -> Report:
        report = self._meter.report()
        report.done = self._done
        report.evaluations = [self._results.popleft() for _ in range(len(self._results))]
        return report

    def close(self) -> None:
        for player in self._players.values():
            player.close()
