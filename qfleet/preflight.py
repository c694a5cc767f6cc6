"""Finds a user's mistakes before anything starts: steps the env, fills one block and makes one update."""

import math
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from qfleet import settings
from qfleet_actor import exploration
from qfleet_actor.builder import BlockBuilder
from qfleet_actor.making import describe_env, make_envs
from qfleet_core import datasets, machine, references, sizing
from qfleet_core.config import BUILT_IN_NETWORKS, IMAGE_NETWORKS, Config
from qfleet_core.errors import UsageError
from qfleet_core.items import replay_spec
from qfleet_core.machine import PROCESS_BYTES
from qfleet_core.specs import ACTION_MASK, OBSERVATION, EnvSpec, channel_axis
from qfleet_learner.batches import DEMONSTRATED, WEIGHT, stacks
from qfleet_learner.devices import gpu_named
from qfleet_learner.pipeline import SLOTS_PER_SHARD
from qfleet_learner.update import Update
from qfleet_replay.blocks import MAX_MESSAGE_BYTES, Block
from qfleet_replay.calls import Sample
from qfleet_replay.shard import Shard

STEPS = 256
STEPPING_S = 1.0
TRIAL_BATCH = 8
TREE_BYTES_PER_STEP = 32
MAX_TABLE_ENTRIES = 10_000_000


@dataclass(frozen=True)
class Findings:
    """`config` has the env's settings written out and, on one machine, numbers in place of `auto` counts."""

    config: Config
    spec: EnvSpec
    parameters: int
    step_bytes: float
    sample_bytes: float

    @property
    def replay_bytes(self) -> int:
        return int(self.config.replay.capacity * (self.step_bytes + TREE_BYTES_PER_STEP))


def load_config(source: settings.Source, overrides: Mapping[str, Any] | None) -> Config:
    return settings.load(source, overrides, default_preset=_fitting_preset)


def _fitting_preset(config: Config) -> str:
    spec = describe_env(config.env)[1]
    if spec.frames_per_step:
        return "atari-cpu"
    return "images" if any(channel_axis(leaf) is not None for leaf in spec.leaves) else "classic"


def check(config: Config, *, local: bool = False, cluster: bool = False) -> Findings:
    """Raises UsageError for anything that would stop the run."""
    env, spec = describe_env(config.env)
    config = config.model_copy(update={"env": env})
    if not cluster:
        config = sizing.settle_counts(config, 1 if local else machine.cores())
        if config.learner.device.startswith("cuda"):
            gpu_named(config.learner.device)
    elif config.learner.device not in ("auto", "cpu", "cuda", "cuda:0"):
        raise UsageError(f"learner.device is {config.learner.device}, but on a cluster Ray picks the GPU; write cuda")
    _check_settings(config, spec)
    if config.demos.path:
        rewards = datasets.load(config.demos.path, spec).reward
        config = sizing.settle_offline(config, rewards) if config.offline else config
    with references.blaming(f"env.id {config.env.id} failed when stepped"):
        block = _play(config, spec)
    shard = Shard(replay_spec(config, spec), capacity=block.steps)
    shard.insert(block, "preflight", 0)
    sample = shard.sample(2 if config.network.memory else TRIAL_BATCH)
    assert isinstance(sample, Sample)
    with references.blaming(f"network.name {config.network.name} failed in a trial update"), torch.random.fork_rng([]):
        parameters = _try_update(config, spec, sample.block)
    findings = Findings(config, spec, parameters, block.nbytes / block.steps, sample.block.nbytes / len(sample.block))
    _check_sizes(findings, local=local, cluster=cluster)
    return findings


def _check_settings(config: Config, spec: EnvSpec) -> None:
    name = config.network.name
    if name not in BUILT_IN_NETWORKS and ":" not in name:
        raise UsageError(f"network.name is {name!r}; expected {', '.join(BUILT_IN_NETWORKS)} or file.py:Class")
    if name in IMAGE_NETWORKS and all(channel_axis(leaf) is None for leaf in spec.leaves):
        raise UsageError(f"network.name {name} needs images, and {config.env.id} observes none; use mlp")
    if name == "table":
        _check_table(spec)
    shards = 1 if config.replay.shards == "auto" else config.replay.shards
    if config.replay.capacity < (least := shards * sizing.smallest_shard(config)):
        raise UsageError(
            f"replay.capacity {config.replay.capacity} cannot hold the actors' blocks; raise it to {least} or more, "
            "or lower replay.shards, actors.envs_per_actor or agent.n_step"
        )


def _check_table(spec: EnvSpec) -> None:
    if other := [leaf for leaf in spec.leaves if leaf.kind != "categories" and leaf.path != (ACTION_MASK,)]:
        raise UsageError(
            f"network.name table needs Discrete observations, and {other[0].name} is not; use linear or mlp"
        )
    entries = spec.actions * math.prod(count for leaf in spec.leaves for count in leaf.category_counts)
    if entries > MAX_TABLE_ENTRIES:
        raise UsageError(
            f"network.name table would have {entries} entries, over {MAX_TABLE_ENTRIES}; use linear or mlp"
        )


def _play(config: Config, spec: EnvSpec) -> Block:
    rng = np.random.default_rng(0)
    steps = max(2, min(STEPS, (64 << 20) // sum(field.nbytes for field in spec.fields.values())))
    with closing(make_envs(config.env, spec, 1, rng)) as envs:
        observation = envs.reset()
        builder = BlockBuilder(config, spec, observation, 1, steps)
        deadline = time.monotonic() + STEPPING_S
        while builder.held_steps < (steps if time.monotonic() < deadline else 2):
            legal = observation.get(ACTION_MASK, np.ones((1, spec.actions), bool))
            action = exploration.choose(np.where(legal, 0, -np.inf), 1.0, rng)
            step = envs.step(action)
            builder.add(action, step)
            observation = step.observation
    block = builder.take(everything=True)
    assert block is not None
    return block


def _try_update(config: Config, spec: EnvSpec, block: Block) -> int:
    tensors = {name: torch.from_numpy(array) for name, array in block.decode(replay_spec(config, spec)).items()}
    update = Update(config, spec, torch.device("cpu"))
    observation = stacks(tensors, OBSERVATION)
    update.online.fit_inputs(observation)
    expected = len(next(iter(observation.values()))), spec.actions
    if (shape := tuple(update.online(observation)[0].shape)) != expected:
        raise ValueError(f"it gave shape {shape} for a batch of {expected[0]}, expected {expected}")
    update(tensors | dict.fromkeys([WEIGHT, DEMONSTRATED], torch.ones(len(block))))
    return sum(parameter.numel() for parameter in update.online.parameters())


def process_bytes(findings: Findings, *, local: bool) -> int:
    """What a run on one machine needs besides replay."""
    config = findings.config
    shards, actors = int(config.replay.shards), int(config.actors.count)
    slots = (
        shards * SLOTS_PER_SHARD * sizing.group_size(config, findings.spec) * sizing.batch_bytes(config, findings.spec)
    )
    processes = PROCESS_BYTES["torch"] * (actors + 3) + PROCESS_BYTES["plain"] * (shards + 2)
    return slots + findings.parameters * 4 * (actors + 8) + (PROCESS_BYTES["torch"] if local else processes)


def _check_sizes(findings: Findings, *, local: bool, cluster: bool) -> None:
    config = findings.config
    if (fits := int(0.8 * MAX_MESSAGE_BYTES / findings.sample_bytes)) < config.learner.batch_size:
        raise UsageError(
            f"learner.batch_size {config.learner.batch_size} makes batches of more than "
            f"{MAX_MESSAGE_BYTES >> 20} MiB, the most that a shard sends; lower it to {fits} or less"
        )
    if cluster:
        return
    memory = machine.memory_bytes()
    room = memory - process_bytes(findings, local=local)
    if room <= 0:
        raise UsageError(
            f"{config.actors.count} actors and the learner need about {(memory - room) / 2**30:.1f} GiB, and this "
            f"machine allows {memory / 2**30:.1f}; lower actors.count or learner.batch_size, or use --local"
        )
    if findings.replay_bytes > room:
        fits = int(0.8 * config.replay.capacity * room / findings.replay_bytes)
        raise UsageError(
            f"replay.capacity {config.replay.capacity} needs about {findings.replay_bytes / 2**30:.1f} GiB, and "
            f"{room / 2**30:.1f} of this machine's {memory / 2**30:.1f} is left for it; "
            f"replay.capacity={float(f'{fits:.2g}'):.0f} would fit"
        )
