"""Events: kept for the charts until the next row is written, and for status as a list of the latest."""

from collections import deque
from collections.abc import Iterable
from typing import Any

Event = dict[str, Any]
LATEST = 20
LONGEST_TEXT = 300
MARKS_PER_KIND = 3
"""In one row. Further events of a kind only raise the last one's `count`, so a storm of them takes no room."""


class Journal:
    def __init__(self, written: Iterable[Event], unwritten: Iterable[Event]) -> None:
        self.unwritten = list(unwritten)
        self.latest = deque((e for e in (*written, *self.unwritten) if e["kind"] != "checkpoint"), maxlen=LATEST)

    def add(self, kind: str, text: str, place: dict[str, float]) -> None:
        text = text if len(text) <= LONGEST_TEXT else f"{text[:LONGEST_TEXT]}…"
        event = {"kind": kind, "text": text, **place, "count": 1}
        if kind != "checkpoint":
            self.latest.append(event)
        alike = [other for other in self.unwritten if other["kind"] == kind]
        if len(alike) < (1 if kind == "checkpoint" else MARKS_PER_KIND):
            self.unwritten.append(dict(event))
        else:
            alike[-1]["count"] += 1
