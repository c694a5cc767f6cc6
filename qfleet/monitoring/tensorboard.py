"""The rows of metrics.jsonl as TensorBoard event files.

The one message needed is encoded here. tensorboardX and torch's writer both import torch, which would cost the
supervisor a second of start-up, and neither can take back what it has written.
"""

import os
import struct
import time
from collections.abc import Sequence
from pathlib import Path

from qfleet.monitoring import metrics
from qfleet.monitoring.history import Row, append_whole

_FLOAT32_MAX = 3.4e38
_HEADER = struct.Struct("<QIBd")
"""A record's length and that length's checksum, then its event's first field, the wall time."""
_FRAME_BYTES = 16


class EventFiles:
    """Holds one point per step and tag, so the row of a step is written once the step has moved on."""

    def __init__(self, directory: Path, kept: Sequence[Row], step_key: str) -> None:
        """Events later than the `kept` rows are cut from the files that are there."""
        for path in directory.glob("events.out.tfevents.*.qfleet"):
            _cut(path, kept[-1].get("time", 0.0) if kept else 0.0)
        self._path = directory / f"events.out.tfevents.{time.time():.6f}.qfleet"
        self._step_key = step_key
        self._written_step = kept[-1].get(step_key, 0) if kept else 0
        self._evaluations = kept[-1].get("evaluations", 0) if kept else 0
        self._held: Row = {}

    def add(self, row: Row) -> None:
        if self._held and row[self._step_key] != self._held[self._step_key]:
            self.flush()
        repeated = metrics.EVALUATED if row["evaluations"] == self._evaluations else ()
        self._evaluations = row["evaluations"]
        self._held |= {key: value for key, value in row.items() if value is not None and key not in repeated}

    def flush(self) -> None:
        row, self._held = self._held, {}
        if not row or row[self._step_key] <= self._written_step:
            return
        self._written_step = row[self._step_key]
        values = b"".join(
            _field(1, _field(1, key.encode(errors="replace")) + b"\x15" + struct.pack("<f", value))
            for key, value in row.items()
            if metrics.metric_of(key) and abs(value) < _FLOAT32_MAX
        )
        self._path.parent.mkdir(exist_ok=True)
        is_new = not self._path.exists() or not self._path.stat().st_size
        version = _record(row["time"], _field(3, b"brain.Event:2")) if is_new else b""
        append_whole(
            self._path, version + _record(row["time"], b"\x10" + _varint(self._written_step) + _field(5, values))
        )


def _cut(path: Path, latest: float) -> None:
    content, end = path.read_bytes(), 0
    while end + _HEADER.size <= len(content):
        length, _, _, wall_time = _HEADER.unpack_from(content, end)
        if wall_time > latest or end + length + _FRAME_BYTES > len(content):
            break
        end += length + _FRAME_BYTES
    if end:
        os.truncate(path, end)
    else:
        path.unlink()


def _record(wall_time: float, fields: bytes) -> bytes:
    event = b"\x09" + struct.pack("<d", wall_time) + fields
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _crc_of_byte(crc: int) -> int:
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def _checksum(content: bytes) -> bytes:
    """CRC-32C, masked as TFRecord asks."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
