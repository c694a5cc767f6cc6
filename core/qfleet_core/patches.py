"""Byte images to centred 4x4 patches in one pass over memory. In torch this costs as much as a convolution."""

import numpy as np
import torch
from numba import njit
from torch import Tensor


def centred_patches(images: Tensor, background: Tensor, dtype: torch.dtype) -> Tensor:
    """uint8 [B, C, H, W] to [B, H / 4, W / 4, C * 16], less `background`, which holds whole numbers."""
    out = torch.empty(len(images), *background.shape, dtype=dtype)
    bits, shift = (torch.uint16, 16) if dtype == torch.bfloat16 else (torch.uint32, 0)
    rows = len(background)
    _convert(
        images.numpy().view(np.uint32),
        background.numpy().reshape(rows, -1),
        out.view(bits).numpy().reshape(len(images), rows, -1),
        np.uint32(shift),
    )
    return out


@njit(cache=True, nogil=True)
def _convert(words: np.ndarray, background: np.ndarray, out: np.ndarray, shift: np.uint32) -> None:
    """Whole numbers up to 256 are exact in bfloat16, which is then just the top half of a float32."""
    count, channels, height, columns = words.shape
    moved = np.empty((columns, channels * 4), np.uint32)
    pixels = moved.reshape(-1).view(np.uint8)
    values = np.empty(len(pixels), np.float32)
    bits = values.view(np.uint32)
    for image in range(count):
        for row in range(height // 4):
            for channel in range(channels):
                for column in range(columns):
                    for line in range(4):
                        moved[column, channel * 4 + line] = words[image, channel, row * 4 + line, column]
            centre, target = background[row], out[image, row]
            for i in range(len(pixels)):
                values[i] = np.float32(pixels[i]) - centre[i]
            for i in range(len(pixels)):
                target[i] = bits[i] >> shift
