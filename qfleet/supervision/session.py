"""One supervisor process, from taking the run's lock to leaving nothing behind."""

import json
import logging
import math
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import filelock

from qfleet import settings
from qfleet.monitoring.census import Census
from qfleet.monitoring.monitor import Monitor
from qfleet.storage import checkpoints, snapshots
from qfleet.storage.checkpoints import Checkpoint
from qfleet.storage.rundir import RunDir
from qfleet.supervision.fleet import Fleet
from qfleet.supervision.local import LocalFleet
from qfleet.supervision.private_ray import private_ray
from qfleet.supervision.supervisor import Supervisor
from qfleet_core.config import Config
from qfleet_core.errors import RunFailed, UsageError

ECHO_S = 0.5
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@dataclass(frozen=True)
class Launch:
    """How a prepared run is to be run."""

    started_at: float
    address: str | None = None
    local: bool = False
    show: bool = False


@contextmanager
def locked(run: RunDir) -> Iterator[None]:
    try:
        lock = filelock.FileLock(run.lock_file).acquire(timeout=1)
    except filelock.Timeout:
        raise UsageError(f"{run.path} is already being run; end that first with: qfleet stop {run.path}") from None
    with lock:
        yield


def first_census(config: Config, start: Checkpoint) -> Census:
    saved = start.progress
    return Census(
        config,
        start.spec,
        saved.seconds,
        saved.totals,
        start.learner_steps,
        saved.eval_return,
        saved.best_return,
    )


def supervise(run: RunDir, launch: Launch, interrupt: threading.Event | None = None) -> str:
    """Run from the latest checkpoint to the end, and return the reason for ending. Raises RunFailed."""
    interrupt = interrupt or threading.Event()
    with locked(run), stopping_on_signals(interrupt):
        run.stop_file.unlink(missing_ok=True)
        for partial in run.path.glob("**/.*.partial"):
            partial.unlink(missing_ok=True)
        snapshots.prune(run)
        config, start = settings.load(run.config_file), checkpoints.load_start(run)
        zero = time.monotonic() - (time.time() - launch.started_at) - start.progress.seconds
        monitor = Monitor(run, first_census(config, start), show=launch.show)
        if start.progress.launches:
            monitor.event("resume", f"Resuming from {start.learner_steps} learner steps")
        supervisor, state, reason = None, "failed", "The supervisor was interrupted"
        try:
            with _fleet(run, config, launch) as fleet:
                _stop_on_signals(interrupt)  # Ray has put in a handler of its own
                supervisor = Supervisor(
                    run,
                    config,
                    start,
                    fleet,
                    monitor,
                    seconds=lambda: time.monotonic() - zero,
                    interrupt=interrupt,
                )
                state, reason = supervisor.run()
        except (RunFailed, UsageError) as error:
            reason = str(error)
            raise
        except Exception:
            reason = f"the supervisor failed: {traceback.format_exc()}"
            raise RunFailed(reason) from None
        finally:
            monitor.close(supervisor.census() if supervisor else None, state, reason)
            run.stop_file.unlink(missing_ok=True)
        return reason


@contextmanager
def stopping_on_signals(interrupt: threading.Event) -> Iterator[None]:
    with ExitStack() as stack:
        for number in STOP_SIGNALS:
            stack.callback(signal.signal, number, signal.getsignal(number) or signal.SIG_DFL)
        _stop_on_signals(interrupt)
        yield


def _stop_on_signals(interrupt: threading.Event) -> None:
    """A second Ctrl-C gives up on the checkpoint. Tools such as `timeout` deliver one signal twice at once."""
    first_at = math.inf

    def handle(number: int, frame: object) -> None:
        nonlocal first_at
        if number == signal.SIGINT:
            first_at = min(first_at, time.monotonic())
            if time.monotonic() - first_at > ECHO_S:
                raise KeyboardInterrupt
        interrupt.set()

    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, handle)


@contextmanager
def _fleet(run: RunDir, config: Config, launch: Launch) -> Iterator[Fleet]:
    with ExitStack() as stack:
        if launch.local:
            yield stack.enter_context(closing(LocalFleet()))
            return
        stack.enter_context(_cluster(launch.address) if launch.address else private_ray())
        from qfleet.supervision.ray_fleet import ClusterFleet, RayFleet

        yield stack.enter_context(closing((ClusterFleet if launch.address else RayFleet)(config, run.logs)))


@contextmanager
def _cluster(address: str) -> Iterator[None]:
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    os.environ.setdefault("RAY_py_gcs_connect_timeout_s", "5")
    import ray

    try:
        connection = ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise UsageError(
            f"could not join the Ray cluster at {address}: {error}\nOnce that is put right, go on with `qfleet resume`."
        ) from None
    with connection:
        yield


def _await_parent(interrupt: threading.Event) -> None:
    os.read(0, 1)  # the pipe closes when the parent ends
    interrupt.set()


def main() -> None:
    """The entry point of a supervisor that another process has started: `RUN LAUNCH_JSON [--with-parent]`."""
    interrupt = threading.Event()
    if "--with-parent" in sys.argv:
        threading.Thread(target=_await_parent, args=(interrupt,), daemon=True).start()
    try:
        supervise(RunDir.open(sys.argv[1]), Launch(**json.loads(sys.argv[2])), interrupt)
    except (RunFailed, UsageError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
