"""The learner: trains on whichever shard's batches are ready, and publishes weights."""

import threading

import numpy as np
import torch

from qfleet_core.config import Config
from qfleet_core.errors import NotFinite
from qfleet_core.meter import Meter
from qfleet_core.records import LearnerState, Orders, Report, Version, Weights
from qfleet_core.specs import OBSERVATION, Arrays, EnvSpec
from qfleet_learner import devices
from qfleet_learner.batches import Tensors, stacks
from qfleet_learner.feed import Feed
from qfleet_learner.threads import ThreadShare
from qfleet_learner.update import Update, to_arrays
from qfleet_replay.client import Connections


class Learner:
    def __init__(
        self,
        config: Config,
        spec: EnvSpec,
        *,
        incarnation: int,
        rng: np.random.Generator,
        connections: Connections,
        state: LearnerState | None,
        threaded: bool,
    ) -> None:
        self._config, self._incarnation, self._connections = config.learner, incarnation, connections
        self._device = devices.choose_device(config.learner.device)
        torch.manual_seed(int(rng.integers(2**63)))
        self._update = Update(config, spec, self._device)
        self._meter = Meter()
        self._feed = Feed(config, spec, self._device, connections, self._meter, rng, threaded=threaded)
        shares_cores = threaded and config.learner.threads == "auto" and self._device.type == "cpu"
        self._threads = ThreadShare(config, self._update) if shares_cores else None
        self._orders, self._done = Orders(), False
        self._demos, self._pretraining = config.demos, bool(config.demos.path) and not config.offline
        self._live = self._update.online.state_dict()
        self._published: tuple[Version, Tensors] | None = None
        self._weights: Weights | None = None
        self._converting = threading.Lock()
        if state:
            self._update.restore(state.arrays, state.learner_steps)
            self._publish()
        self._meter.restart()

    def follow(self, orders: Orders) -> None:
        self._connections.follow(orders.shards)
        self._orders = orders

    def step(self) -> bool:
        update, orders = self._update, self._orders
        if orders.leave and not self._done:
            self._feed.close()
            self._publish()
            self._done = True
        room = 0 if orders.leave else orders.allowance - update.learner_steps
        self._pretraining = self._pretraining and not self._is_pretrained()
        meal = self._feed.take(pretraining=self._pretraining) if room > 0 else None
        self._meter.lap("waiting")
        if meal is None:
            return False
        if self._threads:
            self._threads.adjust()
        if not update.learner_steps:
            update.online.fit_inputs(stacks(meal.sample, OBSERVATION))
        self._meter.lap("copy")
        self._meter.count(samples=meal.train(update, room) * self._config.batch_size)
        self._meter.lap("update")
        meal.finish()
        self._meter.lap("copy")
        if not self._published or update.learner_steps - self._published[0].learner_steps >= self._config.publish_every:
            self._publish()
            self._meter.lap("publish")
        return True

    def _is_pretrained(self) -> bool:
        mark, score = self._demos.pretrain_return, self._orders.eval_return
        competent = mark is None or (score is not None and score >= mark)
        return self._orders.env_steps > 0 or (self._update.learner_steps >= self._demos.pretrain_steps and competent)

    def _publish(self) -> None:
        """A copy on the device. It moves to main memory only if someone asks for it, and in their thread."""
        if steps := self._update.learner_steps:
            self._published = (
                Version(self._incarnation, steps),
                {name: t.clone() for name, t in self._live.items()},
            )

    def weights(self, have: Version | None) -> Weights | None:
        """A WeightSource, safe to call from any thread. Weights that are not finite are never handed out."""
        with self._converting:
            if (published := self._published) and (not self._weights or self._weights.version != published[0]):
                arrays = to_arrays(published[1])
                self._weights = Weights(published[0], arrays) if _all_finite(arrays) else self._weights
            return self._weights if self._weights and self._weights.version != have else None

    def state(self) -> LearnerState:
        """Call this between steps."""
        arrays = self._update.state()
        if not _all_finite(arrays):
            raise NotFinite("the weights are no longer finite, so learning has diverged; lower learner.learning_rate")
        return LearnerState(self._update.learner_steps, arrays)

    def report(self) -> Report:
        report = self._meter.report(learner_steps=self._update.learner_steps, pretraining=int(self._pretraining))
        if self._device.type == "cuda":
            report.gauges |= devices.gpu_gauges(self._device)
        report.done = self._done
        return report

    def close(self) -> None:
        self._feed.close()
        self._connections.follow(())


def _all_finite(arrays: Arrays) -> bool:
    return all(np.isfinite(array).all() for array in arrays.values())
