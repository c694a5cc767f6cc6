"""Edits to a live run's config.yaml."""

from collections.abc import Callable
from pathlib import Path

from qfleet import settings
from qfleet_core.config import Config
from qfleet_core.errors import UsageError

LIVE_KEY = "actors.count"


def scaling_refusal(running: int | str, wanted: int | str) -> str | None:
    if (running == 0) != (wanted == 0):
        return f"{LIVE_KEY} cannot go from {running} to {wanted} in a live run, as 0 means offline; stop and resume it"
    return None


class ConfigWatch:
    def __init__(self, file: Path, running: Config, notify: Callable[[str], None]) -> None:
        self._file, self._notify = file, notify
        self._running = settings.flatten(settings.written(running))
        self._seen: bytes | None = None
        self.notice: str | None = None

    def edited(self) -> Config | None:
        """The config in the file, if it has changed and is whole and valid. Only its actor count is acted on."""
        try:
            content = self._file.read_bytes()
        except OSError:
            content = b""
        if content == self._seen:
            return None
        self._seen, self.notice = content, None
        try:
            # A half-saved file can be valid, and the preset would fill in what it lacks.
            if missing := self._running.keys() - settings.flatten(settings.read(self._file)).keys():
                raise UsageError(f"it lacks {min(missing)}, so it may be only half saved")
            config = settings.load(self._file)
        except UsageError as error:
            self._tell(f"config.yaml was not applied, and the run goes on as it was: {error}")
            return None
        if refusal := scaling_refusal(self._running[LIVE_KEY], config.actors.count):
            self._tell(f"config.yaml was not applied, and the run goes on as it was: {refusal}")
            return None
        values = settings.flatten(settings.written(config))
        if fixed := [key for key, value in values.items() if key != LIVE_KEY and value != self._running.get(key)]:
            self._tell(f"{', '.join(fixed)} cannot change while the run is live; the edit applies at the next resume")
        return config

    def _tell(self, notice: str) -> None:
        self.notice = notice
        self._notify(notice)
