"""Replay snapshots: each shard's blocks with their current priorities, oldest first."""

import itertools
import json
import os
import shutil
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from qfleet.storage.rundir import RunDir, check_format, write_atomically
from qfleet_core.errors import UsageError
from qfleet_replay import replay_pb2 as pb
from qfleet_replay import wire
from qfleet_replay.blocks import MAX_MESSAGE_BYTES
from qfleet_replay.calls import Admission, Replay

FORMAT = 1
FOLDERS = "replay-" + "[0-9]" * 8
RECORD = struct.Struct("<II")  # the length and CRC-32 of the Block message that follows


def _whole(run: RunDir) -> list[Path]:
    """Oldest first. A snapshot is whole once its manifest exists."""
    return sorted(manifest.parent for manifest in run.checkpoints.glob(f"{FOLDERS}/manifest.json"))


def newest(run: RunDir) -> Path | None:
    return next(reversed(_whole(run)), None)


def save(run: RunDir, shards: Sequence[Replay]) -> None:
    """Reads a block at a time, so training goes on. Older snapshots are removed once this one is whole."""
    last = newest(run)
    directory = run.checkpoints / f"replay-{int(last.name.partition('-')[2]) + 1 if last else 1:08d}"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    try:
        files = [_dump(shard, directory / f"shard-{index}.blocks") for index, shard in enumerate(shards)]
        write_atomically(directory / "manifest.json", json.dumps({"format": FORMAT, "files": files}).encode())
    finally:
        prune(run)


def prune(run: RunDir) -> None:
    """Remove all but the newest whole snapshot."""
    for other in set(run.checkpoints.glob(FOLDERS)) - {newest(run)}:
        (other / "manifest.json").unlink(missing_ok=True)
        shutil.rmtree(other)


def _dump(shard: Replay, path: Path) -> dict[str, object]:
    block, next_id, end_id = shard.dump(0)
    with path.open("wb") as file:
        while block:
            message = pb.Block()
            wire.put_block(message, block)
            payload = message.SerializeToString()
            file.write(RECORD.pack(len(payload), zlib.crc32(payload)) + payload)
            block, next_id, _ = shard.dump(next_id) if next_id < end_id else (None, end_id, end_id)
        file.flush()
        os.fsync(file.fileno())
        return {"name": path.name, "bytes": file.tell()}


def files_of(snapshot: Path) -> list[Path]:
    """Its files, checked against the manifest."""
    try:
        manifest = json.loads((snapshot / "manifest.json").read_bytes())
        check_format(manifest["format"], FORMAT, snapshot)
        files = {snapshot / entry["name"]: entry["bytes"] for entry in manifest["files"]}
    except UsageError:
        raise
    except (KeyError, TypeError, ValueError):
        raise _damaged(snapshot / "manifest.json") from None
    for path, size in files.items():
        if not path.is_file() or path.stat().st_size != size:
            raise _damaged(path)
    return list(files)


def restore(snapshot: Path, shard: Replay, *, index: int, count: int, capacity: int) -> int:
    """Insert this shard's share. Returns the steps left out because their block exceeds the shard's capacity."""
    files = files_of(snapshot)
    if len(files) == count:
        share = _records(files[index])
    else:
        in_turn = itertools.chain.from_iterable(itertools.zip_longest(*map(_records, files)))
        share = itertools.islice(filter(None, in_turn), index, None, count)
    dropped = 0
    for sequence, payload in enumerate(share):
        block = wire.get_block(pb.Block.FromString(payload))
        if block.steps > capacity:
            dropped += block.steps
        else:
            shard.insert(block, snapshot.name, sequence, Admission.RESTORED)
    return dropped


def _records(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while head := file.read(RECORD.size):
            length, checksum = RECORD.unpack(head.ljust(RECORD.size))
            payload = file.read(min(length, MAX_MESSAGE_BYTES))
            if not payload or zlib.crc32(payload) != checksum:
                raise _damaged(path)
            yield payload


def _damaged(path: Path) -> UsageError:
    return UsageError(f"the replay snapshot {path} is damaged; remove {path.parent} to resume with an empty replay")
