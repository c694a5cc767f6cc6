"""The lossless frame codec. replay.proto defines the format.

A frame is stored as the bytes that differ from the one before it, in short chains. A chain starts from the
block's key frame, or from a frame that stands alone as the bytes that differ from the row above. So any frame
decodes from a few hundred patches, and a shard can cut samples out without decoding.
"""

from dataclasses import dataclass

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros

from qfleet_core.compiling import compiled
from qfleet_replay.memory import address, copy, load16, load32, load64, store16, store64

ALONE, KEY, ON_KEY, ON_PREVIOUS = range(4)
PADDING = 8
MAX_CHAIN = 31
SMALLEST_PATCHED_FRAME = 64
SHORTEST_ROW = 8
MAX_SKIP = 0xFFF
REPEAT = 0x8000
MAX_POOL_BYTES = 1 << 29  # offsets have 30 bits, and a key frame comes on top


@dataclass(frozen=True)
class Pool:
    """Encoded frames, and for each item the newest frame of each stack that it refers to."""

    index: np.ndarray
    data: np.ndarray
    references: np.ndarray

    @property
    def nbytes(self) -> int:
        return self.index.nbytes + self.data.nbytes + self.references.nbytes


def encode(frames: np.ndarray, references: np.ndarray) -> Pool:
    """`frames` is [F, ...], with frames that follow each other in time side by side."""
    rows = np.ascontiguousarray(frames).reshape(len(frames), -1).view(np.uint8)
    count, size = rows.shape
    if (count + 1) * size > MAX_POOL_BYTES:
        raise ValueError(f"{count} frames of {size} bytes are over {MAX_POOL_BYTES} bytes; use shorter blocks")
    references = np.array(references, np.int32, order="C")
    if size < SMALLEST_PATCHED_FRAME:
        data = np.concatenate([rows.ravel(), np.zeros(PADDING, np.uint8)])
        return Pool(np.arange(count + 1, dtype=np.uint32) * np.uint32(size << 2), data, references)
    index = np.empty(count + 2, np.uint32)
    data = np.empty(room_for(count, size), np.uint8)
    used = _encode(rows, _row_bytes(frames[0]), index, data, np.zeros((3, size + 2 * PADDING), np.uint8))
    data[used : used + PADDING] = 0
    return Pool(index, data[: used + PADDING].copy(), references + 1)


def room_for(count: int, size: int) -> int:
    """No frame, nor the key, is kept above its raw size. A trial after the last may take 1.25 frames."""
    return (count + 3) * (size + PADDING)


def _row_bytes(frame: np.ndarray) -> int:
    """A guess at the distance between vertical neighbours. A bad one only costs space."""
    spans = frame.itemsize * np.cumprod(frame.shape[::-1], dtype=np.int64)
    return min([*spans[spans >= 2 * SHORTEST_ROW].tolist(), frame.nbytes, 0xFFFF])


def decode(pool: Pool, stack: int, frame_bytes: int, outputs: list[np.ndarray]) -> None:
    """Write stack r of item i to `outputs[r][i]`. With no outputs, only check that every frame decodes.

    The caller has checked that the index is in order and inside the data, and the references inside it.
    """
    wanted = pool.references[:, : len(outputs)]
    for output in outputs:
        if (
            not (output.flags.c_contiguous and output.flags.writeable)
            or output.nbytes != len(wanted) * stack * frame_bytes
        ):
            raise ValueError(f"an output of shape {output.shape} does not fit {len(wanted)} items")
    frames = (wanted[:, :, None] + np.arange(1 - stack, 1)).ravel()
    starts = np.array([address(output) for output in outputs], np.int64)
    targets = (starts[:, None] + np.arange(len(wanted) * stack).reshape(-1, 1, stack) * frame_bytes).ravel()
    order = frames.argsort(kind="stable")
    scratch = np.zeros((3, frame_bytes + PADDING), np.uint8)
    source = address(pool.index), len(pool.index) - 1, address(pool.data)
    if not _decode(*source, frame_bytes, frames[order], targets[order], scratch):
        raise ValueError(f"a frame does not decode to its stated {frame_bytes} bytes")


def gather(addresses: np.ndarray, references: np.ndarray, stack: int, max_bytes: int) -> Pool:
    """A pool of just the frames these items need. `addresses[i]` is (index, data) of item i's pool."""
    moved = np.empty_like(references)
    spans = np.empty((references.size + len(references), 3), np.int64)  # one per reference, and one key per item
    span_count, frames, size = _plan(addresses, references, stack, moved, spans)
    if size + 4 * frames + references.nbytes > max_bytes:
        raise ValueError(f"{len(references)} items do not fit in one message; ask for fewer")
    index, data = np.empty(frames + 1, np.uint32), np.empty(size + PADDING, np.uint8)
    _copy_spans(addresses, spans[:span_count], index, data)
    return Pool(index, data, moved)


@compiled
def _write_patches(frame: np.ndarray, base: np.ndarray, out: int, scratch: np.ndarray) -> int:
    """Write at `out` what turns `base` into `frame`. Returns the size, at most about 1.25 frames."""
    size, difference = len(frame), scratch[0]
    for i in range(size):
        difference[i] = frame[i] ^ base[i]
    words, headers_end = np.int64(difference.ctypes.data), np.int64(scratch[1].ctypes.data) + size
    position, cursor, payload, header = 0, 0, out, headers_end
    while position < size:
        word = load64(words + position)
        if word == 0:
            position += 8
            continue
        position += trailing_zeros(word) >> 3
        while position - cursor > MAX_SKIP:
            header -= 2
            store16(header, MAX_SKIP - 8)
            store16(payload, 0)
            payload, cursor = payload + 1, cursor + MAX_SKIP
        word = load64(words + position)
        length = 8 - (leading_zeros(word) >> 3)
        header -= 2
        store16(header, (length - 1) << 12 | (position - cursor))
        store64(payload, word)
        payload, position, repeats = payload + length, position + 8, 0
        while position < size and repeats < REPEAT - 1 and load64(words + position) == word:
            position, repeats = position + 8, repeats + 1
        if repeats:
            header -= 2
            store16(header, REPEAT | repeats)
        cursor = position
    copy(payload, header, headers_end - header)
    return int(payload - out + headers_end - header)


@compiled
def _write_alone(frame: np.ndarray, row: int, out: int, scratch: np.ndarray) -> int:
    size, source, above = len(frame), np.int64(frame.ctypes.data), scratch[2]
    copy(np.int64(above.ctypes.data) + row, source, size - row)
    store16(out, row)
    length = 2 + _write_patches(frame, above, out + 2, scratch)
    if length >= size:
        copy(out, source, size)
    return min(length, size)


@compiled
def _encode(frames: np.ndarray, row: int, index: np.ndarray, data: np.ndarray, scratch: np.ndarray) -> int:
    count, size = frames.shape
    out, key = np.int64(data.ctypes.data), frames[count - 1]  # the first frames may be a stack's zero padding
    index[0] = KEY
    used = _write_alone(key, row, out, scratch)
    chain = chain_bytes = 0
    for i in range(count):
        kind, length = ON_PREVIOUS, size
        if i and chain < MAX_CHAIN:
            length = _write_patches(frames[i], frames[i - 1], out + used, scratch)
        # A sample carries its whole chain, so a chain ends once it has cost half a raw frame.
        if chain_bytes + length > size // 2:
            kind, length = ALONE, _write_alone(frames[i], row, out + used, scratch)
            on_key = _write_patches(frames[i], key, out + used + length, scratch)
            if on_key < length // 2:  # it must save enough to be worth sending the key along
                copy(out + used, out + used + length, on_key)
                kind, length = ON_KEY, on_key
        chain, chain_bytes = (chain + 1, chain_bytes + length) if kind == ON_PREVIOUS else (0, 0)
        index[i + 1] = used << 2 | kind
        used += length
    index[count + 1] = used << 2
    return used


@compiled
def _apply_patches(payload: int, header: int, frame: int, size: int) -> bool:
    """False if the patches are malformed. Reads and writes at most PADDING bytes past either buffer."""
    position = word = last = 0
    while header - payload >= 2:
        header -= 2
        code = load16(header)
        if code & REPEAT:
            if position + 8 * (code - REPEAT - 1) + last >= size:
                return False
            for _ in range(code - REPEAT):
                store64(frame + position, load64(frame + position) ^ word)
                position += 8
        else:
            position, last = position + (code & MAX_SKIP), code >> 12
            if position + last >= size:
                return False
            word = load64(payload) & ~(-256 << 8 * last)
            store64(frame + position, load64(frame + position) ^ word)
            payload, position = payload + last + 1, position + 8
    return payload == header


@compiled
def _read_alone(start: int, end: int, frame: int, zeros: int, size: int) -> bool:
    if end - start == size:
        copy(frame, start, size)
        return True
    row = load16(start)
    copy(frame, zeros, size)
    if row < SHORTEST_ROW or not _apply_patches(start + 2, end, frame, size):
        return False
    for word in range(frame + row, frame + size, 8):
        store64(word, load64(word) ^ load64(word - row))
    return True


@compiled
def _decode(
    index: int, count: int, data: int, size: int, wanted: np.ndarray, targets: np.ndarray, scratch: np.ndarray
) -> bool:
    base = np.int64(scratch.ctypes.data)
    zeros, key, current = base, base + size + PADDING, base + 2 * (size + PADDING)
    done = 0
    for i in range(count):
        entry = load32(index + 4 * i)
        kind, start, end = entry & 3, data + (entry >> 2), data + (load32(index + 4 * i + 4) >> 2)
        if kind == ON_KEY:
            copy(current, key, size)
        if kind in (ON_KEY, ON_PREVIOUS):
            valid = _apply_patches(start, end, current, size)
        else:
            valid = _read_alone(start, end, current, zeros, size)
        if not valid:
            return False
        if kind == KEY:
            copy(key, current, size)
        while done < len(wanted) and wanted[done] == i:
            copy(targets[done], current, size)
            done += 1
    return True


@compiled
def _plan(
    addresses: np.ndarray, references: np.ndarray, stack: int, moved: np.ndarray, spans: np.ndarray
) -> tuple[int, int, int]:
    """Fill `spans` with (item, first frame, end frame) to copy, and `moved` with the new references."""
    span_count = frames = size = 0
    for item in range(len(references)):
        index = addresses[item, 0]
        has_key, span_start, span_end = False, 0, 0
        for r in range(references.shape[1]):
            end = references[item, r] + 1
            first = end - stack
            while load32(index + 4 * first) & 3 == ON_PREVIOUS:
                first -= 1
            for frame in range(first, end):
                if not has_key and load32(index + 4 * frame) & 3 == ON_KEY:
                    spans[span_count, 0], spans[span_count, 1], spans[span_count, 2] = item, 0, 1
                    span_count, frames, size = span_count + 1, frames + 1, size + (load32(index + 4) >> 2)
                    has_key, span_start, span_end = True, 0, 0
            if span_start <= first < span_end:
                first = span_end  # carries on from the frames just copied
            else:
                span_start = span_end = first
            if end > first:
                spans[span_count, 0], spans[span_count, 1], spans[span_count, 2] = item, first, end
                span_count, frames, span_end = span_count + 1, frames + end - first, end
                size += (load32(index + 4 * end) >> 2) - (load32(index + 4 * first) >> 2)
            moved[item, r] = frames - 1 - (span_end - end)
    return span_count, frames, size


@compiled
def _copy_spans(addresses: np.ndarray, spans: np.ndarray, index: np.ndarray, data: np.ndarray) -> None:
    frames = used = 0
    for s in range(len(spans)):
        source, first, end = addresses[spans[s, 0], 0], spans[s, 1], spans[s, 2]
        start, stop = load32(source + 4 * first) >> 2, load32(source + 4 * end) >> 2
        copy(np.int64(data.ctypes.data) + used, addresses[spans[s, 0], 1] + start, stop - start)
        for frame in range(first, end):
            index[frames] = load32(source + 4 * frame) + ((used - start) << 2)
            frames += 1
        used += stop - start
    index[frames] = used << 2
    store64(np.int64(data.ctypes.data) + used, 0)
