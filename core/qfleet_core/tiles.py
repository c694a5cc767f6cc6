"""Convolutions that compute each distinct neighbourhood of a batch once.

Drawn images repeat themselves: of the 4x4 patches in a batch of Atari frames, 1 to 15 in a hundred are distinct.
So a feature map is kept as a table of its distinct vectors and a grid of ids. Results and gradients are those of
the plain convolution, but for the order in which floats are added.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor

from qfleet_core.compiling import compiled
from qfleet_core.layers import Conv, linear

Pair = tuple[int, int]
NOTHING = -1
"""The id of padding, which reads as zeros."""
MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Tiles:
    """The feature map `table[ids]`, from a float32 table [distinct, C] and int32 ids [B, H, W]."""

    table: Tensor
    ids: np.ndarray

    @classmethod
    def of_patches(cls, images: Tensor, background: Tensor) -> Self:
        """uint8 [B, C, H, W] as 4x4 patches, less `background` [H / 4, W / 4, C * 16]."""
        words, centres = images.numpy().view(np.int32), background.numpy().reshape(-1, background.shape[2])
        # Equal pixels are the same patch only over equal backgrounds.
        flat = centres.astype(np.uint8).view(np.int32)
        grounds, kinds = _distinct(flat[:, None, None], (1, flat.shape[1]), (1, 1))
        keys, ids = _distinct(words, (4, 1), (4, 1), kinds.ravel())
        return cls(torch.from_numpy(_differences(keys.view(np.uint8), grounds.view(np.uint8), keys[:, -1])), ids)

    def dense(self) -> Tensor:
        """[B, H, W, C]"""
        return _SumOfRows.apply(self.table, self.ids.reshape(-1, 1)).view(*self.ids.shape, -1)

    def convolved(self, layer: Conv, scale: Tensor | None, most: float) -> "Tiles | None":
        """After the layer and a ReLU. None if that takes more than `most` of the plain layer's multiplications.

        Vectors are joined into cells, each distinct cell is multiplied once by every part of the kernel, and an
        output sums its cells' products. Cells are the kernel's strides where those tile it, and else its whole.
        """
        (kernel, _), (stride, _), padding = layer.kernel_size, layer.stride, layer.padding
        cell = kernel if kernel % stride else stride
        span, table, ids = kernel // cell, self.table, _padded(self.ids, *map(int, padding))
        members, ids = _windows(ids, cell, stride) if cell > 1 else (None, ids)
        outputs = len(ids) * (ids.shape[1] - span + 1) * (ids.shape[2] - span + 1)
        if len(table if members is None else members) > most * outputs:
            return None
        if members is not None:
            table = _SumOfRows.apply(table, members.reshape(-1, 1)).view(len(members), -1)
        weight, bias = (layer.weight if scale is None else layer.weight * scale).float(), layer.bias.float()
        weight = weight.reshape(len(bias), -1, span, cell, span, cell).permute(2, 4, 0, 3, 5, 1)
        if span == 1:
            return Tiles(linear(table, weight.reshape(len(bias), -1), bias).relu_(), ids)
        products = linear(table, weight.reshape(span**2 * len(bias), -1)).view(-1, len(bias))
        cells, ids = _windows(ids, span, 1)
        sums = _SumOfRows.apply(products, cells * span**2 + np.arange(span**2, dtype=np.int32))
        return Tiles(sums.add_(bias).relu_(), ids)


def _padded(ids: np.ndarray, rows: int, columns: int) -> np.ndarray:
    wider = np.full((len(ids), ids.shape[1] + 2 * rows, ids.shape[2] + 2 * columns), NOTHING, np.int32)
    wider[:, rows : rows + ids.shape[1], columns : columns + ids.shape[2]] = ids  # np.pad takes ten times as long
    return wider


def _windows(ids: np.ndarray, side: int, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """The distinct square windows [distinct, side * side] of a grid, and the grid of their ids."""
    keys, found = _distinct(ids[:, None], (side, side), (stride, stride))
    return np.ascontiguousarray(keys[:, :-1]), found


@functools.cache
def _layout(shape: tuple[int, int, int], window: Pair, strides: Pair) -> tuple[np.ndarray, np.ndarray]:
    """In a flattened [C, H, W]: where each window begins, as a grid, and where its words are from there."""
    places = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
    windows = sliding_window_view(places, (shape[0], *window))[0, :: strides[0], :: strides[1]]
    return windows[:, :, 0, 0, 0].copy(), windows[0, 0].flatten()


def _distinct(
    words: np.ndarray, window: Pair, strides: Pair, kinds: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys in int32 [B, C, H, W], and a grid of their ids. A key is a window's words, then its kind."""
    corners, offsets = _layout(words.shape[1:], window, strides)
    ids = np.empty((len(words), *corners.shape), np.int32)
    keys = np.empty((ids.size + ids.size // 8 + 1, len(offsets) + 1), np.int32)
    kinds = np.zeros(corners.size, np.int32) if kinds is None else kinds
    count = _label(words.reshape(len(words), -1), corners.ravel(), offsets, kinds, keys, ids.reshape(len(words), -1))
    # oneDNN compiles a kernel for each shape that it meets, so lengths are rounded up to four significant bits.
    length = count + -count % (1 << max(0, count.bit_length() - 4))
    keys[count:length] = NOTHING
    return keys[:length], ids


@compiled
def _label(
    words: np.ndarray, corners: np.ndarray, offsets: np.ndarray, kinds: np.ndarray, keys: np.ndarray, ids: np.ndarray
) -> int:
    """A hash table with linear probing. Keys are always compared in full."""
    bits, size, count = int(np.log2(ids.size)) + 2, len(offsets), 0
    slots = np.full(1 << bits, NOTHING, np.int32)
    changes = np.empty(corners[-1] + 1, np.int32)
    for image in range(len(words)):
        own, before = words[image], words[image - 1]
        changes[:] = not image
        for offset in offsets:  # at every word, corner or not, which lets the loop be vectorised
            for at in range(np.uint64(len(changes))):
                changes[at] |= own[offset + at] ^ before[offset + at]
        for place in range(len(corners)):
            corner = corners[place]
            if not changes[corner]:
                ids[image, place] = ids[image - 1, place]
                continue
            mixed = np.uint64(kinds[place]) * MIXER
            keys[count, size] = kinds[place]
            for i in range(size):
                keys[count, i] = word = own[corner + offsets[i]]
                mixed = (mixed ^ (mixed >> np.uint64(32)) ^ np.uint64(word)) * MIXER
            slot = np.int64(mixed >> np.uint64(64 - bits))
            while True:
                if slots[slot] == NOTHING:
                    slots[slot] = count
                    count += 1
                    break
                other, changed = slots[slot], 0
                for i in range(size + 1):
                    changed |= keys[other, i] ^ keys[count, i]
                if not changed:
                    break
                slot = (slot + 1) & (len(slots) - 1)
            ids[image, place] = slots[slot]
    return count


@compiled
def _differences(pixels: np.ndarray, grounds: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    out = np.empty((len(pixels), pixels.shape[1] - 4), np.float32)
    for row in range(len(out)):
        kind = max(0, kinds[row])
        for i in range(out.shape[1]):
            out[row, i] = np.float32(pixels[row, i]) - np.float32(grounds[kind, i])
    return out


class _SumOfRows(torch.autograd.Function):
    """table[index].sum(dim=1), where a negative index adds nothing. torch's own is slow to differentiate."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, index: np.ndarray) -> Tensor:
        ctx.index, ctx.shape = index, table.shape
        sums = torch.empty(len(index), table.shape[1])
        _gather(table.detach().numpy(), index, sums.numpy())
        return sums

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        table = torch.zeros(ctx.shape)
        _scatter(grads[0].contiguous().numpy(), ctx.index, table.numpy())
        return table, None


@compiled
def _gather(table: np.ndarray, index: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(index)):
        for i in range(sums.shape[1]):
            sums[row, i] = 0
        for part in range(index.shape[1]):
            entry = index[row, part]
            if entry >= 0:
                for i in range(sums.shape[1]):
                    sums[row, i] += table[entry, i]


@compiled
def _scatter(sums: np.ndarray, index: np.ndarray, table: np.ndarray) -> None:
    for row in range(len(index)):
        for part in range(index.shape[1]):
            entry = index[row, part]
            if entry >= 0:
                for i in range(sums.shape[1]):
                    table[entry, i] += sums[row, i]
