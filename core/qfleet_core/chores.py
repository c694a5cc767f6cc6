"""Work that a role keeps off its main path."""

import threading
from collections.abc import Callable

IDLE_S = 60.0


class Chore:
    """Calls `work` again and again. It returns the seconds until it is worth calling again, or 0 for at once.

    With a `signal` it runs in a thread and notifies the signal after each call. Without one it runs inside
    `nudge` and `until`, so a run in one process is the same every time.
    """

    def __init__(self, work: Callable[[], float], signal: threading.Condition | None) -> None:
        self._work, self._signal = work, signal
        self._wake = threading.Event()
        self._closed = False
        self._error: BaseException | None = None
        if signal:
            threading.Thread(target=self._repeat, args=(signal,), daemon=True, name=work.__qualname__).start()

    def nudge(self) -> None:
        """Say that there may be work. Raises what the work raised."""
        self.check()
        if self._signal:
            self._wake.set()
        else:
            while not self._work():
                pass

    def check(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _repeat(self, signal: threading.Condition) -> None:
        while not self._closed:
            self._wake.clear()
            try:
                wait_s = self._work()
            except BaseException as error:
                self._error = error
                return
            finally:
                with signal:
                    signal.notify_all()
            if wait_s:
                self._wake.wait(wait_s)


def until(
    ready: Callable[[], object], chores: list[Chore], signal: threading.Condition | None, timeout_s: float
) -> bool:
    """Whether the chores make `ready` true in time."""
    for chore in chores:
        chore.check()
        if not signal and not ready():
            chore.nudge()
    if not signal or ready():
        return bool(ready())
    with signal:
        return bool(signal.wait_for(ready, timeout_s))
