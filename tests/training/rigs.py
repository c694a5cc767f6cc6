"""Real roles wired together by hand, in one process."""

from pathlib import Path

import numpy as np
import torch

from qfleet import settings
from qfleet.supervision.local import DirectConnections
from qfleet_actor.actor import Actor
from qfleet_actor.making import describe_env
from qfleet_core.items import replay_spec
from qfleet_core.predictor import Predictor
from qfleet_core.records import Orders, Stream, Version, Weights, generator
from qfleet_learner.batches import WEIGHT
from qfleet_learner.learner import Learner
from qfleet_learner.update import Update, to_arrays
from qfleet_replay.shard import Shard

TOYS = Path(__file__).with_name("toy_envs.py")
SMALL = {"actors.count": 1, "actors.envs_per_actor": 4, "replay.shards": 1, "replay.min_size": 16}


def configure(env, overrides=None):
    """The defaults, not a preset, so that tuning a preset changes no test."""
    env = env if "-v" in env else f"{TOYS}:{env}"
    config = settings.load({"env.id": env} | SMALL, overrides)
    return config, describe_env(config.env)[1]


def random_weights(config, spec, seed=0):
    torch.manual_seed(seed)
    return Weights(Version(1, 1), to_arrays(Update(config, spec, torch.device("cpu")).online.state_dict()))


def stored(shard, spec):
    """Every item in a shard, decoded, with `priority` beside its columns."""
    rows, (block, next_id, _) = [], shard.dump(0)
    while block:
        rows.append(block.decode(spec) | {"priority": block.priorities})
        block, next_id, _ = shard.dump(next_id)
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def as_batch(arrays):
    return {name: torch.from_numpy(array) for name, array in arrays.items()} | {
        WEIGHT: torch.ones(len(arrays["action"]))
    }


def act(config, spec, steps, *, weights=None, index=0, incarnation=0, actor_count=1):
    """What one actor ships in this many steps of each env, its last flush included."""
    shard = Shard(replay_spec(config, spec), capacity=10**5, priority_exponent=1)
    actor = Actor(
        config,
        spec,
        index=index,
        rng=generator(config.seed, Stream.ACTOR, index, incarnation),
        connections=DirectConnections({"shard": shard}),
        weights=lambda have: weights,
        threaded=False,
    )
    actor.follow(Orders(learner_steps=int(bool(weights)), actor_count=actor_count, shards=("shard",)))
    for _ in range(steps):
        assert actor.step()
    actor.follow(Orders(shards=("shard",), leave=True))
    actor.step()
    report = actor.report()
    assert report.done
    assert report.counters["env_steps"] == report.counters["sent_steps"] == shard.stats().gauges["size"]
    actor.close()
    return stored(shard, replay_spec(config, spec)), report


def learn(config, spec, updates, *, threaded=False):
    """A predictor with the weights that an actor, a shard and a learner arrive at."""
    replay = config.replay
    shard = Shard(
        replay_spec(config, spec),
        capacity=replay.capacity,
        min_size=replay.min_size,
        samples_per_insert=replay.samples_per_insert,
        priority_exponent=replay.priority_exponent,
        rng=np.random.default_rng(0),
    )

    def wiring(stream):
        return {"rng": generator(config.seed, stream), "connections": DirectConnections({"shard": shard})}

    learner = Learner(config, spec, incarnation=1, state=None, threaded=threaded, **wiring(Stream.LEARNER))
    actor = Actor(config, spec, index=0, weights=learner.weights, threaded=False, **wiring(Stream.ACTOR))
    learner.follow(Orders(shards=("shard",), allowance=updates))
    actor.follow(Orders(shards=("shard",), allowance=0 if config.offline else np.inf))
    while learner.report().gauges["learner_steps"] < updates:
        while actor.step() and threaded:
            pass
        learner.step()
    learner.follow(Orders(leave=True))
    learner.step()
    predictor = Predictor(config.network, spec)
    predictor.load(learner.weights(None))
    actor.close()
    learner.close()
    return predictor
