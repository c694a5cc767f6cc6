"""Following a live run through its directory."""

from commands import poll
from qfleet.storage.rundir import RunDir


def status_when(run, holds, timeout_s=120):
    """The first status of which `holds` is true. The run must not end before it."""

    def probe():
        status = RunDir(run).read_status() if RunDir(run).holds_run() else None
        if status and holds(status):
            return status
        assert not status or status["state"] in ("starting", "running"), (status["state"], status["reason"])
        return None

    return poll(probe, timeout_s)


def training(run, **counts):
    """Wait for this many live roles of each kind, and then for more env steps and updates."""
    first = status_when(run, lambda s: s["learner"] and all(len(s[kind]) == n for kind, n in counts.items()))
    return status_when(run, lambda s: s["env_steps"] > first["env_steps"] and s["samples"] > first["samples"])


def restarts(status):
    return {key.split(".")[0]: n for key, n in status["totals"].items() if key.endswith(".restarts") and n}
