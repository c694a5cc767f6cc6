"""The blocks of one shard and the distribution over their items. It knows no gRPC and no algorithm."""

from collections import deque
from dataclasses import replace

import numpy as np

from qfleet_core.compiling import compiled
from qfleet_core.specs import Field, ReplaySpec
from qfleet_replay import codec
from qfleet_replay.blocks import MAX_MESSAGE_BYTES, Block
from qfleet_replay.memory import address, copy
from qfleet_replay.sum_tree import SumTree

PRIORITY_FLOOR = 1e-6
MAX_SAMPLE_BYTES = MAX_MESSAGE_BYTES - (1 << 20)  # the rest is for names, shapes and framing


class Table:
    """Items have ever-increasing ids, and those from `first_id` up to `end_id` are held. Capacity is in steps.

    Blocks stay as they arrived. A directory of their arrays' addresses lets compiled code copy a whole sample
    out of many blocks in one call.
    """

    def __init__(self, spec: ReplaySpec, capacity: int, priority_exponent: float, rng: np.random.Generator) -> None:
        self.spec, self.capacity = spec, capacity
        self.first_id = self.end_id = self.steps = self.nbytes = 0
        self._exponent, self._rng = priority_exponent, rng
        self._tree = SumTree(capacity)
        self._blocks: deque[Block] = deque()
        # Row 0 is each block's first id; then index, data and references of each pool; then each column.
        self._directory = np.empty((1 + 3 * len(spec.pools) + len(spec.columns), 64), np.int64)
        self._head = 0

    def __len__(self) -> int:
        return self.end_id - self.first_id

    @property
    def _entries(self) -> np.ndarray:
        return self._directory[:, self._head : self._head + len(self._blocks)]

    def insert(self, block: Block) -> None:
        """Store a block that has passed `Block.check` and is no longer than the capacity."""
        while self.steps + block.steps > self.capacity:
            self._evict()
        if self._head + len(self._blocks) == self._directory.shape[1]:
            self._directory, self._head = np.pad(self._entries, ((0, 0), (0, len(self._blocks) + 64))), 0
        pools = [block.pools[name] for name in self.spec.pools]
        arrays = [array for pool in pools for array in (pool.index, pool.data, pool.references)]
        arrays += [block.columns[name] for name in self.spec.columns]
        self._directory[:, self._head + len(self._blocks)] = [self.end_id, *map(address, arrays)]
        # The tree holds the priorities from here on; the block keeps only their count.
        self._blocks.append(replace(block, priorities=np.broadcast_to(0.0, len(block))))
        self._set_priorities(np.arange(self.end_id, self.end_id + len(block)), block.priorities)
        self.end_id += len(block)
        self.steps += block.steps
        self.nbytes += block.nbytes

    def _evict(self) -> None:
        block = self._blocks.popleft()
        self._tree.set(np.arange(self.first_id, self.first_id + len(block)) % self.capacity, np.zeros(len(block)))
        self._head += 1
        self.first_id += len(block)
        self.steps -= block.steps
        self.nbytes -= block.nbytes

    def _set_priorities(self, ids: np.ndarray, priorities: np.ndarray) -> None:
        self._tree.set(ids % self.capacity, (priorities + PRIORITY_FLOOR) ** self._exponent)

    def update(self, ids: np.ndarray, priorities: np.ndarray) -> int:
        """Set the priorities of the items still held, and return how many were not."""
        held = (ids >= self.first_id) & (ids < self.end_id)
        self._set_priorities(ids[held], priorities[held])
        return len(ids) - int(held.sum())

    def sample(self, batch_size: int, batches: int) -> tuple[np.ndarray, Block]:
        """The ids and the items. The block's priorities are the weights that the items were drawn with."""
        count = batch_size * batches
        room = MAX_SAMPLE_BYTES - count * (16 + sum(field.nbytes for field in self.spec.columns.values()))
        if room < 0:
            raise ValueError(f"{count} items do not fit in one message; ask for fewer")
        strata = (np.arange(batch_size) + self._rng.random((batches, batch_size))) / batch_size
        slots = self._tree.find(strata.ravel())
        ids = self.first_id + (slots - self.first_id) % self.capacity
        entries = self._entries[:, self._entries[0].searchsorted(ids, side="right") - 1]
        rows, addresses = ids - entries[0], iter(entries[1:])
        pools = {}
        for name, field in self.spec.pools.items():
            frames = np.stack([next(addresses), next(addresses)], axis=1)
            references = _take(next(addresses), rows, Field("int32", (len(self.spec.references) * self.spec.span,)))
            pools[name] = codec.gather(frames, references, field.stack, room)
            room -= pools[name].nbytes
        columns = {name: _take(next(addresses), rows, field) for name, field in self.spec.columns.items()}
        return ids, Block(pools, columns, self._tree.get(slots))

    def block_from(self, from_id: int) -> tuple[Block, int] | None:
        """The oldest block from `from_id` on, with its current priorities, and the id after it."""
        position = int(self._entries[0].searchsorted(from_id))
        if position == len(self._blocks):
            return None
        block, first = self._blocks[position], int(self._entries[0, position])
        weights = self._tree.get(np.arange(first, first + len(block)) % self.capacity)
        priorities = np.maximum(weights ** (1 / self._exponent) - PRIORITY_FLOOR, 0) if self._exponent else weights
        return replace(block, priorities=priorities), first + len(block)


def _take(addresses: np.ndarray, rows: np.ndarray, field: Field) -> np.ndarray:
    out = np.empty((len(rows), *field.shape), field.dtype)
    _copy_rows(address(out), addresses + rows * field.nbytes, field.nbytes)
    return out


@compiled
def _copy_rows(out: int, sources: np.ndarray, size: int) -> None:
    for i in range(len(sources)):
        copy(out + i * size, sources[i], size)
