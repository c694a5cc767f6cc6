"""A dataset as a shard inside the learner: outside the limiter, and never evicted."""

import numpy as np

from qfleet_core import datasets, items
from qfleet_core.config import Config
from qfleet_core.datasets import Dataset
from qfleet_core.specs import EnvSpec
from qfleet_replay.blocks import Block
from qfleet_replay.shard import Shard

BLOCK_BYTES = 16 << 20


def demonstration_shard(config: Config, spec: EnvSpec, rng: np.random.Generator) -> Shard:
    """Offline, steps are drawn uniformly: priorities would distort the log that CQL holds the policy close to."""
    assert config.demos.path is not None
    dataset = datasets.load(config.demos.path, spec)
    count, exponent = len(dataset.action), 0.0 if config.offline else config.replay.priority_exponent
    shard = Shard(items.replay_spec(config, spec), capacity=count, priority_exponent=exponent, rng=rng)
    first_rows = np.where(np.roll(dataset.ended, 1), np.arange(count), 0)
    age = np.arange(count) - np.maximum.accumulate(first_rows)
    length = max(items.period(config), min(4096, BLOCK_BYTES // sum(field.nbytes for field in spec.fields.values())))
    for start in range(0, count, length):
        if block := _block(config, spec, dataset, age, start, min(start + length, count)):
            shard.insert(block, "demos", start)
    return shard


def _block(config: Config, spec: EnvSpec, dataset: Dataset, age: np.ndarray, start: int, stop: int) -> Block | None:
    before, after = items.context(config)
    rows = slice(max(0, start - before), stop + after)
    ended, stack = dataset.ended[rows], max(field.stack for field in spec.fields.values())
    # Each episode's frames are its first observation's whole stack, and then the newest frame of each successor.
    begins = np.concatenate([[True], ended[:-1]])
    position = np.arange(len(ended)) + stack * begins.cumsum() - 1
    frames = {}
    for name, field in spec.fields.items():
        frame_shape = field.shape[stack > 1 :]
        frames[name] = stream = np.empty((position[-1] + 2, *frame_shape), field.dtype)
        firsts = dataset.observation[name][rows][begins]
        stream[position[begins, None] + np.arange(1 - stack, 1)] = firsts.reshape(-1, stack, *frame_shape)
        stream[position + 1] = dataset.next_observation[name][rows].reshape(-1, stack, *frame_shape)[:, -1]

    steps = items.Steps.zeros(len(ended), 1, 2 * config.network.memory)
    reward = dataset.reward[rows].clip(-1, 1) if config.agent.clip_rewards else dataset.reward[rows]
    steps.position[:, 0], steps.age[:, 0], steps.action[:, 0] = position, age[rows], dataset.action[rows]
    steps.reward[:, 0], steps.terminal[:, 0], steps.ended[:, 0] = reward, dataset.terminated[rows], ended
    steps.q_taken[:] = np.nan
    made = items.cut(config, steps, start - rows.start, stop - rows.start)
    if not len(made.lanes):
        return None
    return Block.encode(frames, dict.fromkeys(frames, made.references), made.columns, made.priorities)
