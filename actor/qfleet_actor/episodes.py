"""Whole greedy episodes on a vector of envs."""

from collections.abc import Generator

import numpy as np

from qfleet_actor.builder import learning_signal
from qfleet_actor.envs import IDLE
from qfleet_actor.making import make_envs
from qfleet_core.config import Config
from qfleet_core.predictor import Predictor
from qfleet_core.records import Evaluation
from qfleet_core.specs import EnvSpec

MAX_ENVS = 16
Playing = Generator[None, None, Evaluation]


def spread(episodes: int) -> int:
    """How many envs to play on: as many as fit, but none that would idle through a whole round."""
    return -(-episodes // -(-episodes // MAX_ENVS))


class Player:
    def __init__(self, config: Config, spec: EnvSpec, envs: int, rng: np.random.Generator) -> None:
        self._agent, self._cap = config.agent, config.eval.max_episode_steps
        self._envs = make_envs(config.env, spec, envs, rng, max_episode_steps=self._cap)

    def play(self, predictor: Predictor, episodes: int, give_up_below: float = -np.inf) -> Playing:
        """Yields after each step, and returns the raw returns.

        Each env plays a number of episodes fixed beforehand. Taking the first to finish would favour short ones.
        Play ends early once every env has finished some episodes and their mean is under `give_up_below`.
        """
        assert predictor.version is not None
        count = self._envs.count
        quota = (episodes + np.arange(count)) // count
        played, length, rounds = np.zeros(count, int), np.zeros(count, int), 0
        score, realised, predicted, weight = np.zeros(count), np.zeros(count), np.zeros(count), np.ones(count)
        finished: list[tuple[int, float, float, float, bool]] = []
        observation = self._envs.reset()
        predictor.reset()
        while (playing := played < quota).any():
            q = predictor.q_values({name: array[playing] for name, array in observation.items()})
            actions = np.full(count, IDLE)
            actions[playing] = q.argmax(axis=1)
            predicted[playing] = np.where(length[playing] == 0, q.max(axis=1), predicted[playing])
            step = self._envs.step(actions)
            reward, terminal = learning_signal(self._agent, step)
            observation, score, length = step.observation, score + step.reward, length + 1
            realised, weight = realised + weight * reward, weight * self._agent.gamma * ~terminal
            if step.final:
                ended = step.terminated | step.truncated
                capped = ~step.terminated & (length >= self._cap)
                for env in ended.nonzero()[0]:
                    finished.append((played[env], score[env], predicted[env], realised[env], capped[env]))
                played += ended
                predictor.reset(ended[playing])
                predictor.keep((played < quota)[playing])
                score[ended], realised[ended], length[ended], weight[ended] = 0, 0, 0, 1
                if played.min() > rounds:
                    rounds = played.min()
                    whole = [episode for episode in finished if episode[0] < rounds]
                    if np.mean([episode[1] for episode in whole]) < give_up_below:
                        finished = whole
                        break
            yield
        _, returns, values, outcomes, cuts = np.array(finished).T
        return Evaluation(
            predictor.version, returns.tolist(), int(cuts.sum()), float(values.mean()), float(outcomes.mean())
        )

    def close(self) -> None:
        self._envs.close()


def finish(playing: Playing) -> Evaluation:
    while True:
        try:
            next(playing)
        except StopIteration as stop:
            return stop.value
