"""metrics.jsonl: one row of metrics at a time, each with the events since the row before."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from qfleet.storage.rundir import check_format

FORMAT = 1
ROWS_PER_AGE = 1000
"""Rows are a thousandth of the run's age apart, so their number grows with its logarithm: 7,000 in five days."""

Row = dict[str, Any]


def row_interval_s(seconds: float) -> float:
    return max(1.0, seconds / ROWS_PER_AGE)


def append(path: Path, row: Row) -> None:
    append_whole(path, json.dumps(row | {"format": FORMAT}, separators=(",", ":")).encode() + b"\n")


def append_whole(path: Path, content: bytes) -> None:
    """If the disk fills halfway, the half is taken back, so that what follows stays readable."""
    with path.open("ab", buffering=0) as file:
        end = file.tell()
        try:
            while content:
                content = content[file.write(content) :]
        except OSError:
            with contextlib.suppress(OSError):
                file.truncate(end)
            raise


def whole_lines(path: Path, offset: int = 0) -> bytes:
    """The file from `offset`, without a last line that is torn or still being written."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            content = file.read()
    except FileNotFoundError:
        return b""
    return content[: content.rfind(b"\n") + 1]


def rewind(path: Path, seconds: float) -> tuple[list[Row], list[Row]]:
    """Cut the file after `seconds`. Returns the rows kept, and the earlier events that were in the others."""
    kept, events, size = [], [], 0
    for row, end in _rows(path):
        if row["seconds"] <= seconds:
            kept.append(row)
            size = end
        else:
            events += [event for event in row.get("events", ()) if event["seconds"] <= seconds]
    with contextlib.suppress(OSError):
        os.truncate(path, size)
    return kept, events


def _rows(path: Path) -> Iterator[tuple[Row, int]]:
    end = 0
    for line in whole_lines(path).splitlines(keepends=True):
        end += len(line)
        try:
            row = json.loads(line)
        except ValueError:
            continue
        if isinstance(row, dict) and "seconds" in row:
            check_format(row.get("format", FORMAT), FORMAT, path)
            yield row, end
