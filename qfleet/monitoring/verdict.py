"""Which role limits the run, how that shows, and what to change.

The limiter never lets actors and learner both wait, so whoever does not wait is the limit, and if both do, the
shards between them are.
"""

import math
from typing import Literal, NamedTuple

from qfleet.monitoring.numbers import counted, ratio, show
from qfleet.monitoring.window import Window

SHORTEST_WINDOW_S = 2.0
LITTLE, SOME, MOST = 0.15, 0.25, 0.6
"""Shares of a role's time."""
CROWDED = 0.75
"""The share of a node's cores from which its roles slow each other."""
FULL = 0.95


class Verdict(NamedTuple):
    bottleneck: Literal["actors", "replay", "learner"] | None
    advice: str | None


def judge(w: Window) -> Verdict:
    """The window should not reach back to before learning began."""
    if not w.roles["learner"]:
        return Verdict(None, "Starting: waiting for the learner.")
    size, needed = sum(shard.gauge("size") or 0 for shard in w.roles["shard"]), w.config.replay.min_size
    if not w.config.offline and not w.gain("learner.samples") and size < needed:
        return Verdict(None, f"Warming up: replay holds {show(size)} of the {show(needed)} steps of replay.min_size.")
    if w.seconds < SHORTEST_WINDOW_S or not w.total("learner.samples"):
        return Verdict(None, "Measuring: learning is about to begin or has just begun.")
    if w.config.offline or w.roles["learner"][0].gauge("pretraining"):
        evidence = "an offline run has nothing else to wait for" if w.config.offline else "actors wait out pretraining"
        remedy = f"To go faster, {_faster_learner(w)}."
        return Verdict("learner", f"Learner-bound: {evidence}. {remedy}")
    if w.roles["learner"][0].last.pulse.pid == w.roles["supervisor"][0].last.pulse.pid and _one_host(w):
        return _judge_turns(w)
    bottleneck, advice = _judge_waits(w)
    if _one_host(w) and w.machine_busy >= FULL and (share := w.nodes[0].cores_used / w.nodes[0].cores) < MOST:
        advice = f"{advice} Other work fills this machine: the roles get {share:.0%} of its cores."
    return Verdict(bottleneck, advice)


def _judge_waits(w: Window) -> Verdict:
    actors_wait, learner_waits = (w.shares(kind).get("waiting", 0.0) for kind in ("actor", "learner"))
    if verdict := _slow_replay(w, actors_wait, learner_waits):
        return verdict
    if w.config.replay.samples_per_insert is None:
        return _judge_free(w)
    actors_cores, learner_cores = _cores(w, "actor"), _cores(w, "learner")
    if _crowded(w) and LITTLE <= learner_waits < MOST and actors_wait < MOST:
        # An actor that the learner has pushed off its core looks busy, so here CPU time says more than waiting.
        if learner_cores > actors_cores:
            share = learner_cores / (learner_cores + actors_cores)
            return _learner_bound(w, f"the roles share cores, and the learner takes {share:.0%} of their CPU time")
    elif learner_waits < LITTLE or actors_wait > learner_waits:
        if actors_wait < SOME:
            return _learner_bound(w, f"the learner is busy {1 - learner_waits:.0%} of the time")
        return _learner_bound(w, f"actors wait {actors_wait:.0%} of the time on the replay ratio", actors_wait)
    evidence = f"the learner waits {learner_waits:.0%} of the time for experience{_actors_work(w)}"
    return Verdict("actors", f"Actor-bound: {evidence}. {_actor_remedy(w, learner_waits)}")


def _slow_replay(w: Window, actors_wait: float, learner_waits: float) -> Verdict | None:
    # Each shard has a thread in the learner that fetches and decodes, and each actor has one that inserts.
    shards = int(w.config.replay.shards)
    feeding = (w.rate("learner.fetch_s") + w.rate("learner.decode_s")) / shards
    inserting = ratio(w.rate("actor.insert_s"), len(w.roles["actor"])) or 0.0
    both_wait = min(actors_wait, learner_waits)
    if w.config.replay.samples_per_insert is None:
        held_up = learner_waits >= SOME or min(actors_wait, inserting) >= SOME
    else:
        held_up = both_wait >= MOST or (both_wait >= SOME and inserting >= MOST)
    if not held_up and not (learner_waits >= SOME and feeding >= MOST):
        return None
    evidence = f"the learner waits {learner_waits:.0%} and actors {actors_wait:.0%} of the time"
    if not w.roles["shard"] or any(shard.stale for shard in w.roles["shard"]):
        return Verdict("replay", f"Replay-bound: {evidence}, and a shard does not answer. Check its node and its log.")
    calls = {
        "an insert": ratio(w.gain("actor.insert_s"), w.gain("actor.insert_calls")) or 0.0,
        "a sample call": ratio(w.gain("learner.fetch_s"), w.gain("learner.fetches")) or 0.0,
        "decoding a sample": ratio(w.gain("learner.decode_s"), w.gain("learner.fetches")) or 0.0,
    }
    slowest = max(calls, key=calls.__getitem__)
    evidence += f", and {slowest} takes {show(calls[slowest], 'seconds')}" if calls[slowest] else ""
    remedy = f"Raise replay.shards from {shards}, or give the shards free cores and a faster network."
    return Verdict("replay", f"Replay-bound: {evidence}. {remedy}")


def _judge_free(w: Window) -> Verdict:
    """With no ratio nobody waits, and the slower side is the one whose work is short."""
    reuse = ratio(w.gain("learner.samples"), w.gain("actor.env_steps"))
    if reuse is not None and reuse < 1:
        evidence = f"both sides run free, and the learner draws only {reuse:.2g} samples per env step"
        remedy = f"More actors will not help; {_faster_learner(w)}, or set replay.samples_per_insert."
        return Verdict("learner", f"Learner-bound: {evidence}. {remedy}")
    evidence = f"both sides run free, and each env step is sampled {show(reuse)} times" if reuse else "no steps arrive"
    return Verdict("actors", f"Actor-bound: {evidence}{_actors_work(w)}. {_actor_remedy(w, 0.5)}")


def _judge_turns(w: Window) -> Verdict:
    """In one process a role's waiting is the others' work, and a call to a shard runs inside its caller's phase."""
    actor, learner = w.phase_seconds("actor"), w.phase_seconds("learner")
    inserts, fetches = w.gain("actor.insert_s"), w.gain("learner.fetch_s")
    acting = sum(seconds for phase, seconds in actor.items() if phase not in ("waiting", "idle")) - inserts
    learning = sum(learner.values()) - learner.get("waiting", 0.0) - min(fetches, learner.get("copy", 0.0))
    most = max(acting, learning, inserts + fetches)
    share = f"{min(1.0, most / w.seconds):.0%} of the one process's time"
    if most == learning:
        remedy = f"To go faster, {_faster_learner(w)} or lower replay.samples_per_insert."
        return Verdict("learner", f"Learner-bound: updates take {share}. {remedy}")
    remedy = "Leave out --local, so that the roles run side by side."
    if most == acting:
        return Verdict("actors", f"Actor-bound: acting takes {share}{_actors_work(w)}. {remedy}")
    return Verdict("replay", f"Replay-bound: inserting and sampling take {share}. {remedy}")


def _learner_bound(w: Window, evidence: str, actors_wait: float = 0.0) -> Verdict:
    advice = f"Learner-bound: {evidence}. More actors will not help; "
    advice += f"{_faster_learner(w)} or lower replay.samples_per_insert."
    count = len(w.roles["actor"])
    enough = max(1, math.ceil(count * (1 - actors_wait) * 1.25))
    if count >= 4 and enough <= count / 2:
        advice += f" About {enough} of the {count} actors would keep up."
    return Verdict("learner", advice)


def _faster_learner(w: Window) -> str:
    if w.shares("learner").get("publish", 0.0) >= SOME:
        return "raise learner.publish_every"
    return "raise learner.batch_size" if w.roles["learner"][0].gauge("gpu_total_bytes") else "use a GPU"


def _actors_work(w: Window) -> str:
    work = {phase: share for phase, share in w.shares("actor").items() if phase not in ("waiting", "idle")}
    if not any(work.values()):
        return ""
    phase = max(work, key=work.__getitem__)
    return f", and {'the env' if phase == 'env' else phase} takes {work[phase]:.0%} of an actor's time"


def _actor_remedy(w: Window, learner_waits: float) -> str:
    wanted = w.census.actors_wanted
    if (pending := wanted - len(w.roles["actor"])) > 0:
        return f"Wait for the {counted(pending, 'actor')} yet to start; on a cluster, they may need more nodes."
    if _crowded(w):
        cheaper = "raise actors.envs_per_actor" if w.shares("actor").get("inference", 0) > 0.5 else "speed up the env"
        return f"The cores are full, so more actors will not help here; add machines or {cheaper}."
    more = max(wanted + 1, round(wanted / max(0.25, 1 - learner_waits)))
    return f"Raise actors.count (qfleet scale RUN --actors {more})."


def _cores(w: Window, kind: str) -> float:
    return sum(span.cores or 0.0 for span in w.roles[kind])


def _one_host(w: Window) -> bool:
    return len(w.nodes) == 1


def _crowded(w: Window) -> bool:
    return _one_host(w) and w.nodes[0].cores_used >= CROWDED * w.nodes[0].cores
