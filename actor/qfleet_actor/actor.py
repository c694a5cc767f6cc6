"""The actor: steps its envs with the newest weights it has, and ships what happened."""

import numpy as np
import torch

from qfleet_actor import exploration
from qfleet_actor.builder import BlockBuilder
from qfleet_actor.courier import Courier
from qfleet_actor.envs import Step
from qfleet_actor.making import make_envs
from qfleet_core import sizing
from qfleet_core.config import Config
from qfleet_core.meter import Meter
from qfleet_core.predictor import Predictor
from qfleet_core.records import Orders, Report, WeightSource
from qfleet_core.specs import ACTION_MASK, Arrays, EnvSpec
from qfleet_replay.calls import Admission
from qfleet_replay.client import Connections


class Actor:
    """Until the learner has published weights, actions are random and no network runs."""

    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        *,
        index: int,
        rng: np.random.Generator,
        connections: Connections,
        weights: WeightSource,
        threaded: bool,
    ) -> None:
        self._config, self._spec, self._index, self._rng = config, spec, index, rng
        self._connections, self._meter = connections, Meter()
        count = sizing.envs_per_actor(config)
        self._envs = make_envs(config.env, spec, count, rng, meter=self._meter)
        torch.manual_seed(int(rng.integers(2**63)))
        self._predictor = Predictor(config.network, spec, noisy=True)
        self._observation = self._envs.reset()
        self._q, self._state = self._predict(self._observation), self._predictor.state
        self._builder = BlockBuilder(config, spec, self._observation, count, sizing.block_steps(config, spec, 1))
        self._courier = Courier(connections, weights, int(rng.integers(1 << 16)), self._meter, threaded=threaded)
        self._returns, self._epsilons = np.zeros(count), np.ones(count)
        self._steps, self._done = 0, False
        self._block_share = 1 - rng.random()  # first blocks differ in length, so that actors do not send together
        self.follow(Orders(allowance=0))
        self._meter.restart()

    def follow(self, orders: Orders) -> None:
        self._connections.follow(orders.shards)
        self._block_steps = sizing.block_steps(self._config, self._spec, orders.actor_count)
        self._refresh_steps = sizing.refresh_steps(self._config, orders.actor_count)
        self._orders, self._steps_at_orders = orders, self._steps

    def step(self) -> bool:
        orders = self._orders
        self._meter.lap("idle")
        if orders.leave:
            return self._leave()
        if self._steps >= orders.allowance or (orders.learner_steps and not self._courier.has_weights()):
            return False
        if self._builder.ready_steps >= self._block_steps * self._block_share:
            has_room = self._courier.delivered()
            self._meter.lap("waiting")
            if not has_room:
                return False
            self._courier.send(self._builder.take())
            self._block_share = 1.0
            self._meter.lap("encoding")
        self._act()
        return True

    def _act(self) -> None:
        if self._steps // self._envs.count % self._refresh_steps == 0:
            self._courier.refresh()
        weights = self._courier.weights
        if weights and weights.version != self._predictor.version:
            was_random = self._predictor.version is None
            self._predictor.load(weights)
            if was_random:
                self._q = self._predict(self._observation)
        q, trained = self._q, self._predictor.version is not None
        if trained:
            self._epsilons = self._current_epsilons()
        actions = exploration.choose(q, self._epsilons, self._rng)
        self._meter.lap("inference")
        step = self._envs.step(actions)
        self._meter.lap("env")
        state, next_value = self._state, self._observe(step)
        self._meter.lap("inference")
        q_taken = q[np.arange(len(q)), actions] if trained else np.nan
        self._builder.add(actions, step, q_taken=q_taken, next_value=next_value, state=state)
        self._count(step)
        self._meter.lap("encoding")

    def _current_epsilons(self) -> np.ndarray:
        orders = self._orders
        return exploration.epsilons(
            self._config.exploration,
            env_steps=orders.env_steps + (self._steps - self._steps_at_orders) * orders.actor_count,
            envs=self._envs.count,
            actor=self._index,
            actor_count=orders.actor_count,
        )

    def _predict(self, observation: Arrays) -> np.ndarray:
        if self._predictor.version is not None:
            return self._predictor.q_values(observation)
        if ACTION_MASK in observation:
            return np.where(observation[ACTION_MASK], 0.0, -np.inf)
        return np.zeros((len(next(iter(observation.values()))), self._spec.actions))

    def _observe(self, step: Step) -> np.ndarray:
        """Value the new observations. Returns the value of what each env's step led to, before any reset."""
        ended, final_q = step.terminated | step.truncated, None
        if step.final and self._predictor.version is not None:
            final_q = self._predictor.peek(step.final, ended) if step.truncated.any() else None
            self._predictor.reset(ended)
        self._observation, self._state = step.observation, self._predictor.state
        self._q = self._predict(step.observation)
        value = self._q.max(axis=1)
        if final_q is not None:
            value[ended] = final_q.max(axis=1)
        return value

    def _count(self, step: Step) -> None:
        self._steps += self._envs.count
        self._returns += step.reward
        if step.final:
            ended = step.terminated | step.truncated
            self._meter.count(episodes=int(ended.sum()), episode_return=float(self._returns[ended].sum()))
            self._returns[ended] = 0

    def _leave(self) -> bool:
        self._courier.admission = Admission.FLUSHED
        if self._builder.held_steps:
            self._courier.send(self._builder.take(everything=True))
        self._done = self._courier.delivered()
        return False

    def report(self) -> Report:
        report = self._meter.report(epsilon=float(self._epsilons.mean()))
        report.counters["env_steps"] = self._steps
        if version := self._predictor.version:
            report.gauges["weights_step"] = version.learner_steps
        report.done = self._done
        return report

    def close(self) -> None:
        self._courier.close()
        self._connections.follow(())
        self._envs.close()
