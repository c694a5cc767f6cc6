"""Atari screens to small frames. Only the pixels under a change since the last screen are computed again.

The arithmetic is that of OpenCV's INTER_AREA, so at 84x84 the frames equal those of ale-py's vector env.
"""

import numpy as np

from qfleet_core.compiling import compiled


def _areas(source: int, target: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The shares [target, source], each target's range of sources [target, 2], and each source's of targets."""
    edges, pixels = np.arange(target + 1)[:, None] * (source / target), np.arange(source)
    overlap = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    inside = overlap > 1e-3
    sources, targets = (np.stack([m.argmax(axis=1), m.argmax(axis=1) + m.sum(axis=1)], 1) for m in (inside, inside.T))
    return (inside * overlap / (source / target)).astype(np.float32), sources, targets


class Shrinker:
    """For one game. `frame` is the area average of the brighter of the two `screens`, as of the last `update`."""

    def __init__(self, screen: tuple[int, int], frame: np.ndarray) -> None:
        self.screens = np.zeros((2, *screen), np.uint8)
        areas = map(_areas, screen, frame.shape)
        self._arguments = self.screens, np.zeros(screen, np.uint8), *areas, frame

    def update(self) -> None:
        _update(*self._arguments)


@compiled
def _update(screens: np.ndarray, pooled: np.ndarray, rows: tuple, columns: tuple, frame: np.ndarray) -> None:
    (row_shares, row_sources, row_targets), (column_shares, column_sources, column_targets) = rows, columns
    stale = np.zeros(frame.shape, np.bool_)
    for y in range(len(pooled)):
        changes = np.uint8(0)
        for x in range(pooled.shape[1]):
            changes = np.uint8(changes | (max(screens[0, y, x], screens[1, y, x]) ^ pooled[y, x]))
        for x in range(pooled.shape[1] if changes else 0):
            value = max(screens[0, y, x], screens[1, y, x])
            if value != pooled[y, x]:
                pooled[y, x] = value
                for row in range(row_targets[y, 0], row_targets[y, 1]):
                    for column in range(column_targets[x, 0], column_targets[x, 1]):
                        stale[row, column] = True
    for row in range(len(frame)):
        for column in range(frame.shape[1]):
            if stale[row, column]:
                total = np.float32(0)
                for y in range(row_sources[row, 0], row_sources[row, 1]):
                    line = np.float32(0)
                    for x in range(column_sources[column, 0], column_sources[column, 1]):
                        line += np.float32(pooled[y, x]) * column_shares[column, x]
                    total += row_shares[row, y] * line
                frame[row, column] = np.rint(total)
