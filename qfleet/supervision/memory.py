"""Checks of a live run against its machines' memory, for what cannot be known before it starts."""

from collections.abc import Sequence

from qfleet.supervision.roster import Member
from qfleet_core import machine, sizing
from qfleet_core.config import Config
from qfleet_core.errors import RunFailed, UsageError


def check_actors_fit(count: int, members: Sequence[Member]) -> None:
    """For a run on this machine alone."""
    others = sum(member.pulse.memory_bytes for member in members if member.pulse and member.kind != "actor")
    if count > (fits := (machine.memory_bytes() - others) // machine.PROCESS_BYTES["torch"]):
        raise UsageError(f"actors.count is {count}, and this machine has memory for {max(0, fits)} actors at most")


def check_replay_fits(config: Config, shards: Sequence[Member]) -> None:
    """Judged by what the steps so far have taken, once a shard has warmed up."""
    for shard in shards:
        gauges = shard.report.gauges
        if not shard.pulse or gauges.get("size", 0) < sizing.shard_min_size(config):
            continue
        needed, memory = gauges["bytes"] / gauges["size"] * gauges["capacity"], shard.pulse.node_memory_bytes
        if needed > memory:
            fits = float(f"{0.7 * config.replay.capacity * memory / needed:.2g}")
            raise RunFailed(
                f"replay.capacity {config.replay.capacity} needs about {needed / 2**30:.1f} GiB in {shard.name}, and "
                f"{shard.pulse.host} allows {memory / 2**30:.1f}; resume with more replay.shards, "
                f"or with replay.capacity={fits:.0f}"
            )
