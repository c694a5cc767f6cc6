"""Kills random roles of a CartPole run, then checks that it recovered each time and still solves the task."""

import argparse
import contextlib
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from dataclasses import dataclass
from typing import Any

import qfleet
from benchmarks import compare

KINDS = "actor", "shard", "learner", "evaluator"
SETTINGS = {"actors.count": 2, "replay.shards": 2, "checkpoint.every_s": 2, "checkpoint.replay_every_s": 5}
RECOVERY_LIMIT_S, SOLVED = 30, 475
COLUMNS = {"kills": "kills", "restarts": "restarts counted", "median_s": "median recovery, s", "worst_s": "worst, s"}


@dataclass
class Kill:
    """It is over once the role is back, and both env steps and samples have risen since."""

    kind: str
    victim: dict[str, Any]
    at: float
    back: qfleet.Status | None = None
    recovery_s: float | None = None

    def follow(self, status: qfleet.Status) -> None:
        if not self.back:
            successors = [role for role in roles(status, self.kind) if role["name"] == self.victim["name"]]
            self.back = status if successors and successors[0]["pid"] != self.victim["pid"] else None
        elif not self.recovery_s and status.env_steps > self.back.env_steps and status.samples > self.back.samples:
            self.recovery_s = time.monotonic() - self.at


def roles(status: qfleet.Status, kind: str) -> list[dict[str, Any]]:
    return status.details[f"{kind}s"] if kind in ("actor", "shard") else list(filter(None, [status.details[kind]]))


def kill_at_random(run: qfleet.Run, count: int, gap_s: float, rng: random.Random) -> list[Kill]:
    """The seed fixes the order of the kinds. A kill does not wait for the ones before it to be made good."""
    plan, kills, due = rng.choices(KINDS, k=count), list[Kill](), 0.0
    while plan or not all(kill.recovery_s for kill in kills):
        time.sleep(0.1)
        if not (status := run.status()).live:
            sys.exit(f"the run is {status.state} after {len(kills)} kills: {status.reason}")
        for kill in kills:
            kill.follow(status)
            if not kill.recovery_s and time.monotonic() - kill.at > 10 * RECOVERY_LIMIT_S:
                sys.exit(f"training never moved again after {kill.victim['name']} was killed")
        dead = {kill.victim["pid"] for kill in kills}
        living = [role for role in roles(status, plan[0]) if role["pid"] not in dead] if plan else []
        if living and status.samples and time.monotonic() >= due:
            kills.append(Kill(plan.pop(0), rng.choice(living), time.monotonic()))
            with contextlib.suppress(ProcessLookupError):
                os.kill(kills[-1].victim["pid"], signal.SIGKILL)
            due = time.monotonic() + rng.uniform(0, 2 * gap_s)
            print(f"kill {len(kills)}: {kills[-1].victim['name']} at {status.env_steps} env steps", file=sys.stderr)
    return kills


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--gap", type=float, default=3.0, help="mean seconds between kills")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="qfleet-benchmark-") as folder:
        # The mark is set only after the kills, or the run would finish before most of them.
        overrides = SETTINGS | {"seed": args.seed, "stop.eval_return": None}
        with qfleet.start("cartpole", run_dir=folder, overrides=overrides) as run:
            kills = kill_at_random(run, args.kills, args.gap, random.Random(args.seed))
        battered = run.status()
        ended = qfleet.resume(run, overrides={"stop.eval_return": 495}).wait()
        score = qfleet.evaluate(run, episodes=100)["mean_return"]
    rows = {
        kind: {
            "kills": len(times),
            "restarts": battered.details["totals"][f"{kind}.restarts"],
            "median_s": statistics.median(times),
            "worst_s": max(times),
        }
        for kind in KINDS
        if (times := [kill.recovery_s or 0 for kill in kills if kill.kind == kind])
    }
    print(compare.table(rows, COLUMNS, "role"))
    print(f"\nAfter the kills: {battered.seconds:.0f} s, {battered.env_steps} env steps, score {battered.eval_return}")
    print(f"At the end: {ended.seconds:.0f} s, {ended.env_steps} env steps, {score} over 100 fresh episodes")
    if (score or 0) < SOLVED or any(row["worst_s"] > RECOVERY_LIMIT_S for row in rows.values()):
        sys.exit(f"FAILED: the task must be solved, and every recovery take at most {RECOVERY_LIMIT_S} s")


if __name__ == "__main__":
    main()
