"""Single roles set up for timing, against real shard processes."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import torch

from qfleet import settings
from qfleet_actor.actor import Actor
from qfleet_actor.making import describe_env
from qfleet_core import machine, sizing
from qfleet_core.config import Config
from qfleet_core.items import replay_spec
from qfleet_core.records import Orders, Version, Weights
from qfleet_core.specs import OBSERVATION, EnvSpec, ReplaySpec
from qfleet_learner.batches import WEIGHT, Tensors, stacks
from qfleet_learner.devices import choose_device
from qfleet_learner.learner import Learner
from qfleet_learner.update import Update, to_arrays
from qfleet_replay.access import Access
from qfleet_replay.calls import Sample
from qfleet_replay.client import Client, Connections
from qfleet_replay.server import Server
from qfleet_replay.shard import Shard

FILL_STEPS = 256


def rate(work: Callable[[], float], seconds: float, warm_up: int = 5) -> float:
    """What `work` returns, per second, with whatever it queued on a GPU included."""
    finish = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    while warm_up:
        warm_up -= bool(work())
    finish()
    started, total = time.perf_counter(), 0.0
    while time.perf_counter() - started < seconds:
        total += work()
    finish()
    return total / (time.perf_counter() - started)


def _serve(spec: ReplaySpec, access: Access, pipe: Connection) -> None:
    machine.keep_freed_memory()
    with Server(Shard(spec, capacity=200_000), access) as server:
        pipe.send(server.address)
        pipe.poll(None)


class Rig:
    """Shards that hold random play, with no limiter, so that the role being timed never waits for another."""

    def __init__(self, config: Config, spec: EnvSpec, addresses: tuple[str, ...], access: Access) -> None:
        self.config, self.spec, self._access = config, spec, access
        self._orders = Orders(shards=addresses)
        with closing(self._actor(None)) as actor:
            for _ in range(FILL_STEPS * len(addresses)):
                actor.step()
            actor.follow(Orders(shards=addresses, leave=True))
            while not actor.report().done:
                actor.step()

    def _wiring(self) -> dict[str, Any]:
        return {"rng": np.random.default_rng(0), "connections": Connections(self._access), "threaded": True}

    def _actor(self, weights: Weights | None) -> Actor:
        actor = Actor(self.config, self.spec, index=0, weights=lambda have: weights, **self._wiring())
        actor.follow(self._orders)
        return actor

    def batch(self, device: torch.device) -> Tensors:
        size = self.config.learner.batch_size
        with Client(self._orders.shards[0], self._access) as client:
            sample = client.sample(size)
        assert isinstance(sample, Sample)
        arrays = sample.block.decode(replay_spec(self.config, self.spec)) | {WEIGHT: np.ones(size, np.float32)}
        return {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}

    def actor_steps_per_s(self, seconds: float) -> float:
        """With a network, and with its weights loaded anew after every block."""
        arrays = to_arrays(Update(self.config, self.spec, torch.device("cpu")).online.state_dict())

        def newer(have: Version | None) -> Weights:
            return Weights(Version(0, have.learner_steps + 1 if have else 1), arrays)

        with closing(Actor(self.config, self.spec, index=0, weights=newer, **self._wiring())) as actor:
            actor.follow(Orders(shards=self._orders.shards, learner_steps=1, env_steps=10**9))
            return rate(lambda: actor.step() * sizing.envs_per_actor(self.config), seconds)

    def bare_samples_per_s(self, seconds: float) -> float:
        device = choose_device(self.config.learner.device)
        update, batch = Update(self.config, self.spec, device), self.batch(device)
        update.online.fit_inputs(stacks(batch, OBSERVATION))
        return rate(lambda: (update(batch), self.config.learner.batch_size)[1], seconds)

    def fed_samples_per_s(self, seconds: float) -> float:
        group = sizing.group_size(self.config, self.spec) * self.config.learner.batch_size
        with closing(Learner(self.config, self.spec, incarnation=0, state=None, **self._wiring())) as learner:
            learner.follow(self._orders)
            return rate(lambda: learner.step() * group, seconds)


@contextmanager
def rig(preset: str, overrides: Mapping[str, Any]) -> Iterator[Rig]:
    machine.keep_freed_memory()
    torch.set_flush_denormal(True)
    torch.set_num_threads(1)
    config = settings.load(preset, {"actors.count": 1, "replay.shards": 1, "learner.threads": 1, **overrides})
    spec, access, context = describe_env(config.env)[1], Access.generate(), multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(int(config.replay.shards))]
    shards = [context.Process(target=_serve, args=(replay_spec(config, spec), access, end)) for _, end in pipes]
    try:
        for shard in shards:
            shard.start()
        yield Rig(config, spec, tuple(pipe.recv() for pipe, _ in pipes), access)
    finally:
        for shard in shards:
            shard.kill()
            shard.join()
