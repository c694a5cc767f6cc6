import math
import struct

import numpy as np
import pytest

from qfleet_core.specs import Field, ReplaySpec
from qfleet_replay import codec
from qfleet_replay.blocks import Block
from qfleet_replay.codec import ALONE, KEY, ON_KEY, ON_PREVIOUS, PADDING, Pool
from qfleet_replay.memory import address

GUARD = 0xA5


def slow_patch(frame, encoded):
    """The patch format as replay.proto words it."""
    frame, position, front, back, patch = bytearray(frame), 0, 0, len(encoded), b"\0"
    while back - front >= 2:
        back -= 2
        (header,) = struct.unpack_from("<H", encoded, back)
        times = header & 0x7FFF
        if not header >> 15:
            length, times = (header >> 12) + 1, 1
            position += header & 0xFFF
            patch, front = encoded[front : front + length].ljust(length), front + length
        for _ in range(times):
            if position + len(patch) > len(frame):
                raise ValueError("past the end")
            for i, byte in enumerate(patch):
                frame[position + i] ^= byte
            position += 8
    if front != back:
        raise ValueError("payloads and headers do not meet")
    return bytes(frame)


def slow_alone(encoded, size):
    if len(encoded) == size:
        return encoded
    row, frame = int.from_bytes(encoded[:2], "little"), bytearray(slow_patch(bytes(size), encoded[2:]))
    for i in range(row, size):
        frame[i] ^= frame[i - row]
    return bytes(frame)


def slow_frames(pool, size):
    frames, key = [], None
    for entry, following in zip(pool.index[:-1].tolist(), pool.index[1:].tolist(), strict=True):
        kind, encoded = entry & 3, pool.data[entry >> 2 : following >> 2].tobytes()
        if kind == ALONE:
            frames.append(slow_alone(encoded, size))
        elif kind == KEY:
            frames.append(key := slow_alone(encoded, size))
        else:
            frames.append(slow_patch(key if kind == ON_KEY else frames[-1], encoded))
    return frames


def film(rng, count, size):
    """Frames with still spells, specks, flat runs, cuts to noise and blanks."""
    frames, frame = [], np.zeros(size, np.uint8)
    odds = rng.dirichlet([1, 3, 1, 0.3, 0.3])
    for change in rng.choice(5, count, p=odds):
        frame = frame.copy()
        if change == 1:
            frame[rng.integers(size, size=3)] = rng.integers(256, size=3)
        elif change == 2:
            frame[rng.integers(size) :][: rng.integers(size) + 1] = rng.integers(256)
        elif change > 2:
            frame = rng.integers(256 if change == 3 else 1, size=size, dtype=np.uint8)
        frames.append(frame)
    return np.stack(frames)


def stacks_of(pool, stack, size):
    """[items, references, stack, size], decoded between guard bytes that must survive."""
    items, references = pool.references.shape
    buffers = np.full((references, items + 2, stack, size), GUARD, np.uint8)
    codec.decode(pool, stack, size, list(buffers[:, 1:-1]))
    assert (buffers[:, [0, -1]] == GUARD).all()
    return buffers[:, 1:-1].swapaxes(0, 1)


@pytest.mark.parametrize("shape", [(1,), (63,), (64,), (65,), (5, 17), (9, 7, 3), (3, 5, 20), (4103,), (99, 91)])
def test_encoded_frames_are_lossless_and_follow_the_written_format(shape):
    rng, size = np.random.default_rng(shape), math.prod(shape)
    for _ in range(8):
        frames = film(rng, rng.integers(1, 70), size)
        pool = codec.encode(frames.reshape(-1, *shape), np.arange(len(frames))[:, None])
        assert np.array_equal(stacks_of(pool, 1, size)[:, 0, 0], frames)
        assert slow_frames(pool, size)[-len(frames) :] == [frame.tobytes() for frame in frames]


@pytest.mark.parametrize("seed", range(60))
def test_gathered_stacks_equal_plain_indexing_whatever_the_references(seed):
    rng = np.random.default_rng(seed)
    size, stack, references = int(rng.choice([5, 64, 100, 333])), int(rng.integers(1, 6)), rng.integers(1, 6)
    spec = ReplaySpec({"x": Field("uint8", (stack, size), stack)}, {}, tuple(map(str, range(references))))
    films = [film(rng, rng.integers(stack, 90), size) for _ in range(3)]
    newest = [rng.integers(stack - 1, len(frames), (20, references)) for frames in films]
    blocks = [Block.encode({"x": f}, {"x": n}, {}, np.ones(20)) for f, n in zip(films, newest, strict=True)]
    for block in blocks:
        block.check(spec)
    picks = [(rng.integers(3), rng.integers(20)) for _ in range(50)]
    pools = [block.pools["x"] for block in blocks]
    gathered = codec.gather(
        np.array([(address(pools[b].index), address(pools[b].data)) for b, _ in picks]),
        np.array([pools[b].references[row] for b, row in picks]),
        stack,
        max_bytes=1 << 30,
    )
    expected = [films[b][newest[b][row][:, None] + np.arange(1 - stack, 1)] for b, row in picks]
    assert np.array_equal(stacks_of(gathered, stack, size), expected)


@pytest.mark.parametrize("size", [64, 65, 71, 72, 7056])
def test_the_least_compressible_frames_stay_inside_the_encoders_buffers(size):
    rng = np.random.default_rng(0)
    for count in 1, 2, 40:
        frames = rng.integers(1, 256, (count, size), dtype=np.uint8)
        data = np.full(codec.room_for(count, size) + 64, GUARD, np.uint8)
        scratch = np.zeros((5, size + 2 * PADDING), np.uint8)
        codec._encode(frames, 16, np.empty(count + 2, np.uint32), data, scratch[1:4])
        assert (data[-64:] == GUARD).all()
        assert not scratch[[0, 4]].any()
        assert not scratch[:, size:].any()


@pytest.mark.parametrize("shape", [(50, 40), (50, 20, 2), (2, 25, 40)])
def test_vertical_stripes_cost_little_more_than_one_row(shape):
    frames = np.tile(np.random.default_rng(0).integers(256, size=40, dtype=np.uint8), 50).reshape(1, *shape)
    assert codec.encode(frames, np.array([[0]])).data.size < 80


def test_a_flat_frame_longer_than_one_repeat_header_survives():
    frames = np.full((1, 600_001), 7, np.uint8)
    pool = codec.encode(frames, np.array([[0]]))
    assert np.array_equal(stacks_of(pool, 1, frames.size)[0, 0], frames)
    assert pool.data.size < 100


def test_random_patches_are_refused_or_applied_as_the_format_says_and_never_stray():
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(5000):
        size = int(rng.integers(1, 120))
        headers = [
            int(
                rng.choice(
                    [
                        rng.integers(8) << 12 | rng.integers(30),
                        0x8000 | rng.integers(1, 6),
                        rng.integers(1 << 16),
                    ]
                )
            )
            for _ in range(rng.integers(4))
        ]
        length = sum((header >> 12) + 1 for header in headers if header < 0x8000) + int(rng.random() < 0.1)
        encoded = rng.bytes(length) + struct.pack(f"<{len(headers)}H", *headers[::-1])
        source, target = np.frombuffer(encoded + rng.bytes(PADDING), np.uint8), np.zeros(size + 128, np.uint8)
        valid = codec._apply_patches(address(source), address(source) + len(encoded), address(target) + 64, size)
        assert not target[:64].any()
        assert not target[64 + size :].any()
        try:
            expected = slow_patch(bytes(size), encoded)
        except ValueError:
            expected = None
        assert (target[64:-64].tobytes() if valid else None) == expected
        accepted += valid
    assert 1000 < accepted < 4000


@pytest.mark.parametrize(
    "kinds",
    [[ON_PREVIOUS], [ON_KEY], [ALONE, ON_KEY], [KEY, KEY], [KEY] + [ON_PREVIOUS] * (codec.MAX_CHAIN + 1)],
)
def test_frames_that_a_sample_could_not_be_cut_from_are_refused(kinds):
    offsets = np.cumsum([0] + [4 * (kind == ALONE) for kind in kinds])
    index = (offsets << 2 | [*kinds, 0]).astype(np.uint32)
    pool = Pool(index, np.zeros(offsets[-1] + PADDING, np.uint8), np.zeros((1, 1), np.int32))
    with pytest.raises(ValueError, match="key frame"):
        Block({"x": pool}, {}, np.ones(1)).check(ReplaySpec({"x": Field("uint8", (4,))}, {}, ("now",)))


@pytest.mark.parametrize("dtype", ["bool", "int16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(), (3,), (10, 10, 4)])
def test_any_dtype_and_memory_order_survives(dtype, shape):
    frames = np.asfortranarray(np.random.default_rng(0).integers(-2, 3, (6, *shape)).astype(dtype))
    newest = np.asfortranarray([[0, 5], [2, 1], [4, 4]])
    block = Block.encode({"x": frames}, {"x": newest}, {}, np.ones(3))
    items = block.decode(ReplaySpec({"x": Field(dtype, shape)}, {}))
    assert np.array_equal(items["observation:x"], frames[newest[:, 0]])
    assert np.array_equal(items["next_observation:x"], frames[newest[:, 1]])


def test_a_block_is_unaffected_by_reuse_of_the_arrays_it_was_made_from():
    frames, newest, column, priorities = np.ones((2, 3)), np.ones((1, 2), np.int32), np.ones(1), np.ones(1)
    block = Block.encode({"x": frames}, {"x": newest}, {"c": column}, priorities)
    for array in frames, newest, column, priorities:
        array[...] = 9
    items = block.decode(ReplaySpec({"x": Field("float64", (3,))}, {"c": Field("float64")}))
    assert all((array == 1).all() for array in [*items.values(), block.priorities])


@pytest.mark.parametrize(
    "output", [np.zeros(63, np.uint8), np.zeros(128, np.uint8)[::2], np.frombuffer(bytes(64), np.uint8)]
)
def test_an_output_that_is_short_strided_or_read_only_is_refused(output):
    with pytest.raises(ValueError, match="does not fit"):
        codec.decode(codec.encode(np.ones((1, 64), np.uint8), np.array([[0]])), 1, 64, [output])
