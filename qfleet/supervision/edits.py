"""Edits to a live run's config.yaml."""

from collections.abc import Callable
from pathlib import Path

from qfleet import settings
from qfleet_core.config import Config
from qfleet_core.errors import UsageError

LIVE_KEY = "actors.count"


def check_scaling(running: int | str, wanted: int | str) -> None:
    if (running == 0) != (wanted == 0):
        raise UsageError(
            f"{LIVE_KEY} cannot go from {running} to {wanted} in a live run, as 0 means offline; stop and resume it"
        )


class ConfigWatch:
    def __init__(
        self, file: Path, running: Config, *, scale: Callable[[Config], None], notify: Callable[[str], None]
    ) -> None:
        """`scale` is given each valid edit, and may refuse it with a UsageError."""
        self._file, self._scale, self._notify = file, scale, notify
        self._running = settings.flatten(settings.written(running))
        self._seen: bytes | None = None
        self._judged: bytes | None = None
        self.notice: str | None = None

    def poll(self) -> None:
        """An edit counts once two polls in a row have seen it, since editors save in several steps."""
        before, self._seen = self._seen, self._content()
        if self._seen != before or self._seen == self._judged:
            return
        self._judged, self.notice = self._seen, None
        try:
            self._apply()
        except UsageError as error:
            self.notice = f"config.yaml was not applied, and the run goes on as it was: {error}"
        if self.notice:
            self._notify(self.notice)

    def _content(self) -> bytes:
        try:
            return self._file.read_bytes()
        except OSError:
            return b""

    def _apply(self) -> None:
        given = settings.flatten(settings.read(self._file))
        # A half-saved file can be valid, and the preset would fill in what it lacks.
        if missing := self._running.keys() - given.keys():
            raise UsageError(f"it lacks {min(missing)}, so it may be only half saved")
        check_scaling(self._running[LIVE_KEY], given[LIVE_KEY])
        config = settings.load(self._file)
        if self._content() != self._seen:
            self._judged = None
            return
        self._scale(config)
        values = settings.flatten(settings.written(config))
        if fixed := [key for key, value in values.items() if key != LIVE_KEY and value != self._running.get(key)]:
            self.notice = f"{', '.join(fixed)} cannot change while the run is live; the edit applies at the next resume"
