"""Proportional sampling in logarithmic time."""

import numpy as np

from qfleet_core.compiling import compiled


class SumTree:
    """Node i is the sum of nodes 2i and 2i + 1, always recomputed from them so that no error builds up."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._nodes = np.zeros(2 * size)

    @property
    def total(self) -> float:
        return float(self._nodes[1])

    def get(self, slots: np.ndarray) -> np.ndarray:
        return self._nodes[slots + self._size]

    def set(self, slots: np.ndarray, weights: np.ndarray) -> None:
        _set(self._nodes, slots + self._size, weights)

    def find(self, fractions: np.ndarray) -> np.ndarray:
        """The slot at each fraction of the total weight. A slot of weight 0 is never returned."""
        return _find(self._nodes, fractions * self.total) - self._size


@compiled
def _set(nodes: np.ndarray, leaves: np.ndarray, weights: np.ndarray) -> None:
    for i in range(len(leaves)):
        nodes[leaves[i]] = weights[i]
    # Level by level, so that the cache misses of different leaves overlap.
    top = leaves.max() if len(leaves) else 0
    while top > 1:
        top >>= 1
        for i in range(len(leaves)):
            if leaves[i] > 1:
                node = leaves[i] = leaves[i] >> 1
                nodes[node] = nodes[2 * node] + nodes[2 * node + 1]


@compiled
def _find(nodes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    size = len(nodes) // 2
    found = np.ones(len(targets), np.int64)
    for _ in range(int(np.log2(size)) + 1):
        for i in range(len(targets)):
            if found[i] < size:
                left = nodes[2 * found[i]]
                # Rounding can carry a target past the last weight; it must not lead into an empty branch.
                right = (targets[i] >= left) & (nodes[2 * found[i] + 1] > 0)
                targets[i] -= left * right
                found[i] = 2 * found[i] + right
    return found
