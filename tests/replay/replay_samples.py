"""Blocks whose every item can be checked from its number alone."""

import numpy as np

from qfleet_core.specs import Field, ReplaySpec
from qfleet_replay.blocks import Block

STACK, N_STEP, SIDE = 4, 3, 12
SPEC = ReplaySpec(
    pools={"screen": Field("uint8", (STACK, SIDE, SIDE), STACK), "clock": Field("int64")},
    columns={"number": Field("int64"), "reward": Field("float32")},
)


def screens(times):
    """A dot that moves over a fixed background, and the time written in the first row."""
    times = np.asarray(times, np.int64)
    rows = np.tile((np.arange(SIDE * SIDE) // 40).astype(np.uint8), (times.size, 1))
    rows[:, :8] = times.reshape(-1, 1).copy().view(np.uint8)
    rows[np.arange(times.size), 8 + times.ravel() * 7 % 136] = 255
    return rows.reshape(*times.shape, SIDE, SIDE)


def numbered(first, length, priorities=1.0):
    """Items `first` onward. Item n observes times n to n + 3, and its next observation is 3 steps later."""
    times = np.arange(first, first + length + STACK + N_STEP - 1)
    newest = np.arange(length)[:, None] + [STACK - 1, STACK - 1 + N_STEP]
    numbers = times[:length]
    return Block.encode(
        {"screen": screens(times), "clock": times},
        {"screen": newest, "clock": newest},
        {"number": numbers, "reward": (numbers / 2).astype(np.float32)},
        np.broadcast_to(priorities, length),
    )


def checked_numbers(block):
    """The items' numbers, once every byte of every item has been found right."""
    items = block.decode(SPEC)
    numbers = items["number"]
    for reference, ahead in ("observation", 0), ("next_observation", N_STEP):
        times = numbers[:, None] + ahead + np.arange(STACK)
        assert np.array_equal(items[f"{reference}:screen"], screens(times))
        assert np.array_equal(items[f"{reference}:clock"], times[:, -1])
    assert np.array_equal(items["reward"], numbers / 2)
    return numbers


def stored_blocks(replay):
    blocks, from_id = [], 0
    while (dumped := replay.dump(from_id)).block:
        blocks.append(dumped.block)
        from_id = dumped.next_id
    return blocks


def stored_numbers(replay):
    return [number for block in stored_blocks(replay) for number in checked_numbers(block).tolist()]


def stored_priorities(replay):
    return [priority for block in stored_blocks(replay) for priority in block.priorities.tolist()]
