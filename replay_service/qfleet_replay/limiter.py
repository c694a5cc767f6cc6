"""Holds samples per insert at a set ratio, by telling whichever side is ahead to come back later."""

import time
from collections.abc import Callable

SHORTEST_WAIT_S = 0.001
LONGEST_WAIT_S = 0.1
PATIENCE = 16


class Limiter:
    """Each insert after warm-up earns `ratio` samples of credit, and a sample spends it.

    Inserts are admitted while credit is under the window. The window is the largest request seen plus the
    credit of the largest block, so a refused insert always means that any request can be served: the two
    sides can never both wait.
    """

    def __init__(self, ratio: float | None, min_size: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._ratio, self._clock = ratio, clock
        self._until_warm = min_size
        self._largest_block = self._largest_request = 0
        self.credit = 0.0
        self._insert_period_s = SHORTEST_WAIT_S
        self._last_insert = self._last_appointment = clock()

    @property
    def window(self) -> float:
        return self._largest_request + self._largest_block * (self._ratio or 0)

    def insert_wait_s(self, overtaken: int = 0) -> float:
        """0 if a block may go in now, else how long its writer should stay away.

        `overtaken` counts the blocks admitted since this one was first refused. Each doubling of it, from
        PATIENCE on, widens the window by a block, so that in a crowd the longest waiting go first.
        """
        if self._ratio is None or self._until_warm:
            return 0.0
        if self.credit < self.window + (overtaken // PATIENCE).bit_length() * self._largest_block * self._ratio:
            return 0.0
        # Refused writers get appointments in turn, about two per admitted block. The further ahead, the closer
        # together, or a crowd refused during a pause in sampling would stay away long after it had ended.
        now = self._clock()
        booked_s = max(self._last_appointment - now, 0)
        wait_s = booked_s + min(self._pause_s(1 / 2), LONGEST_WAIT_S / (1 + 2 * booked_s))
        self._last_appointment = now + wait_s
        return wait_s

    def sample_wait_s(self, size: int) -> float:
        """0 if this many samples may be drawn now, else how long the reader should stay away."""
        self._largest_request = max(self._largest_request, size)
        if not self._until_warm and (self._ratio is None or self.credit >= size):
            return 0.0
        return self._pause_s(1 / 8)

    def inserted(self, size: int, *, earns: bool = True) -> None:
        self._largest_block = max(self._largest_block, size)
        warm_up = min(size, self._until_warm)
        self._until_warm -= warm_up
        if earns and self._ratio is not None:
            self.credit += (size - warm_up) * self._ratio
        now = self._clock()
        self._insert_period_s += (min(now - self._last_insert, 1.0) - self._insert_period_s) / 4
        self._last_insert = now

    def sampled(self, size: int) -> None:
        if self._ratio is not None:
            self.credit -= size

    def _pause_s(self, periods: float) -> float:
        period = max(self._insert_period_s, self._clock() - self._last_insert)
        return min(max(period * periods, SHORTEST_WAIT_S), LONGEST_WAIT_S)
