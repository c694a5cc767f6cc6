"""Sizes that follow from the config, the machine and the data, and that users therefore never set."""

import math

import numpy as np

from qfleet_core.config import IMAGE_NETWORKS, Config
from qfleet_core.items import context, period, replay_spec
from qfleet_core.specs import EnvSpec

USUAL_ENVS, FEWEST_IMAGE_ENVS = 16, 8
LONGEST_BLOCK = 64
BLOCK_BYTES = 16 << 20
LAG_UPDATES, LAG_VERSIONS = 32, 4
GROUP_BYTES = 2 << 20
LARGEST_GROUP = 16
THREADED_PRODUCT = 1 << 26
OFFLINE_STEPS = 20_000


def settle_counts(config: Config, cores: int, *, shared: bool = True) -> Config:
    """The config with numbers in place of `auto` for actors, their envs and shards.

    With `shared`, the roles may share cores, and a small machine runs an actor on each.
    """
    shards = config.replay.shards
    if shards == "auto":
        roomy = config.replay.capacity // smallest_shard(config)
        shards = max(1, min(4, cores // 4 if cores >= 8 else 1, roomy))
    count = config.actors.count
    if count == "auto":
        count = cores if shared and cores <= 2 else max(1, min(cores - shards - 1, cores * 3 // 4))
    envs = config.actors.envs_per_actor
    if envs == "auto":
        envs = _share_of_envs(config, count)
    actors = config.actors.model_copy(update={"count": count, "envs_per_actor": envs})
    return config.model_copy(update={"actors": actors, "replay": config.replay.model_copy(update={"shards": shards})})


def settle_offline(config: Config, rewards: np.ndarray) -> Config:
    """The config with a budget of updates, and a number in place of `auto` for the conservative penalty's weight.

    The penalty's gradient is at most 1, and a squared error's grows with the rewards. Too light a penalty lets the
    values of untried actions run away, and too heavy a one only copies the log.
    """
    stop, demos, agent, network = config.stop, config.demos, config.agent, config.network
    if not (stop.learner_steps or stop.seconds):
        stop = stop.model_copy(update={"learner_steps": OFFLINE_STEPS})
    if demos.cql_weight == "auto":
        size = np.sqrt(np.mean(rewards[rewards != 0] ** 2)) if rewards.any() else 1.0
        grows = network.head == "scalar" and agent.loss == "squared"
        unbounded = grows and not (agent.clip_rewards or network.value_rescaling)
        demos = demos.model_copy(update={"cql_weight": float(f"{size if unbounded else min(size, 1):.2g}")})
    return config.model_copy(update={"stop": stop, "demos": demos})


def envs_per_actor(config: Config) -> int:
    """The most that it can be, until the counts are settled."""
    return USUAL_ENVS if config.actors.envs_per_actor == "auto" else config.actors.envs_per_actor


def _share_of_envs(config: Config, actor_count: int) -> int:
    """Under a ratio, the actors share one env for each env step that an update pays for.

    More envs would bring no more steps, and each would get less far into its episode by any update, which slows
    learning. Image networks need a batch to be efficient.
    """
    if not (ratio := config.replay.samples_per_insert):
        return USUAL_ENVS
    share = math.ceil(max(USUAL_ENVS, config.learner.batch_size / ratio) / max(1, actor_count))
    return min(USUAL_ENVS, max(share, FEWEST_IMAGE_ENVS if config.network.name in IMAGE_NETWORKS else 1))


def learner_threads(config: Config, cores: int) -> int:
    """The most that the update can use. Small networks gain nothing from threads."""
    if config.learner.threads != "auto":
        return config.learner.threads
    network = config.network
    rows = config.learner.batch_size * (config.agent.sequence_length if network.memory else 1)
    widest = max(math.prod(network.hidden[:2]), 8 * network.memory**2)
    if network.name in ("table", "linear") or (network.name == "mlp" and rows * widest < THREADED_PRODUCT):
        return 1
    return min(16, cores)


def replay_batch_size(config: Config) -> int:
    """The part of a batch that comes from replay and not from demonstrations."""
    whole = config.learner.batch_size
    return min(whole - 1, max(1, round(whole * (1 - config.demos.fraction)))) if config.demos.path else whole


def shard_ratio(config: Config) -> float | None:
    """What a shard's limiter holds, so that all samples, demonstrations included, come to the set ratio."""
    ratio = config.replay.samples_per_insert
    return ratio and ratio * replay_batch_size(config) / config.learner.batch_size


def smallest_shard(config: Config) -> int:
    """A shard holds at least two of an actor's shortest possible last blocks."""
    return 4 * envs_per_actor(config) * (context(config)[1] + period(config))


def shard_capacity(config: Config) -> int:
    return config.replay.capacity // int(config.replay.shards)


def shard_min_size(config: Config) -> int:
    return min(math.ceil(config.replay.min_size / int(config.replay.shards)), shard_capacity(config))


def block_steps(config: Config, spec: EnvSpec, actor_count: int) -> int:
    """Steps of each env in one block.

    Long blocks compress better and cost fewer calls. Short ones keep the steps that no shard has yet, and the
    updates that an actor's weights fall behind by, few.
    """
    replay, envs = config.replay, envs_per_actor(config)
    held_back = [replay.capacity / 10, replay.min_size]
    if replay.samples_per_insert:
        updates = min(LAG_UPDATES, LAG_VERSIONS * config.learner.publish_every)
        held_back.append(updates * config.learner.batch_size / replay.samples_per_insert)
    # Blocks repeat the frames of an item's context. For images, that is worth making them longer for.
    stack = max(field.stack for field in spec.fields.values())
    worthwhile = max(4 * stack, period(config), 3 * sum(context(config)) if stack > 1 else 0)
    wanted = max(worthwhile, min(held_back) / (envs * max(1, actor_count)))
    frame_bytes = sum(field.frame_bytes for field in spec.fields.values())
    return max(
        1,
        int(
            min(
                wanted,
                max(worthwhile, LONGEST_BLOCK),
                BLOCK_BYTES / frame_bytes / envs,
                shard_capacity(config) / 2 / envs,
            )
        ),
    )


def refresh_steps(config: Config, actor_count: int) -> int:
    """Steps of each env between an actor's requests for weights: about one request for each published version."""
    if not (ratio := config.replay.samples_per_insert):
        return LONGEST_BLOCK
    env_steps = config.learner.publish_every * config.learner.batch_size / ratio
    return max(1, round(env_steps / (envs_per_actor(config) * max(1, actor_count))))


def batch_bytes(config: Config, spec: EnvSpec) -> int:
    items = replay_spec(config, spec)
    return (
        config.learner.batch_size
        * len(items.references)
        * items.span
        * sum(field.nbytes for field in spec.fields.values())
    )


def group_size(config: Config, spec: EnvSpec) -> int:
    """Batches fetched in one call. For small batches a call costs more than the update."""
    limits = [LARGEST_GROUP, GROUP_BYTES / batch_bytes(config, spec)]
    if not config.offline and (ratio := config.replay.samples_per_insert):
        block = block_steps(config, spec, int(config.actors.count)) * envs_per_actor(config)
        limits.append(block * ratio / config.learner.batch_size)
    return max(1, int(min(limits)))
