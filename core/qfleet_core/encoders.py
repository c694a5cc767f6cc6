"""One observation leaf to a flat feature vector. Input statistics are buffers, so they travel with weights."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from qfleet_core.layers import Conv
from qfleet_core.specs import Leaf, channel_axis

PATCH = 4
SMALLEST_LARGE_IMAGE = 36
FEWEST_TILED = 3
FEWEST_VECTORISED = 1024
WORTH_TILING = {torch.float32: 0.65, torch.bfloat16: 0.3}
"""The share of a layer's multiplications below which tiles, always in float32, beat the plain layer."""


def channels_first(images: Tensor, axis: int | None) -> Tensor:
    """`axis` is what `channel_axis` gave."""
    return images.unsqueeze(1) if axis == -1 else images.permute(0, 3, 1, 2) if axis == 2 else images


class Encoder(nn.Module):
    width: int

    def fit(self, x: Tensor) -> None:
        """Take input statistics from a batch of warm-up observations."""


class Flags(Encoder):
    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.width = math.prod(leaf.field.shape)

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return x.reshape(-1, self.width).to(dtype)


class Numbers(Encoder):
    """Standardised, then squashed by asinh: values far outside the warm-up range stay small and distinct."""

    mean: Tensor
    scale: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        self.width = math.prod(leaf.field.shape)
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("scale", torch.ones(self.width))

    def fit(self, x: Tensor) -> None:
        spread, mean = torch.std_mean(x.reshape(-1, self.width).double(), dim=0, correction=0)
        constant = spread <= 1e-6 * mean.abs()
        self.mean.copy_(mean)
        self.scale.copy_(1 / torch.where(constant, mean.abs().clamp(min=1), spread))

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return _asinh((x.reshape(-1, self.width).to(torch.float32) - self.mean).mul_(self.scale)).to(dtype)


def _asinh(x: Tensor) -> Tensor:
    """torch's CPU kernel takes one number at a time, and on many is five times slower than the definition."""
    if x.is_cpu and not torch.compiler.is_compiling() and x.numel() >= FEWEST_VECTORISED:
        return x.hypot(x.new_ones(())).add_(x.abs()).log_().copysign_(x)
    return x.asinh()


class Categories(Encoder):
    """One one-hot vector per entry, side by side."""

    shift: Tensor

    def __init__(self, leaf: Leaf) -> None:
        super().__init__()
        counts = torch.tensor(leaf.category_counts)
        self.width = sum(leaf.category_counts)
        shift = counts.cumsum(0) - counts - torch.tensor(leaf.first_category)
        self.register_buffer("shift", shift, persistent=False)

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        positions = x.reshape(-1, len(self.shift)) + self.shift
        return positions.new_zeros(positions.shape[0], self.width, dtype=dtype).scatter(1, positions, 1.0)


class Image(Encoder):
    """Convolutions over an image cut into 4x4 patches; a small image keeps its pixels and gets one layer.

    The Nature network's 8x8 stride-4 convolution is a 2x2 convolution over patches, which runs much faster.
    """

    background: Tensor
    scale: Tensor

    def __init__(self, leaf: Leaf, *, compact: bool) -> None:
        super().__init__()
        self.axis = channel_axis(leaf)
        _, channels, height, width = channels_first(torch.empty(1, *leaf.field.shape), self.axis).shape
        self.patch = PATCH if min(height, width) >= SMALLEST_LARGE_IMAGE else 1
        self.padding = (0, -width % self.patch, 0, -height % self.patch)
        self.is_bytes = leaf.field.dtype == "uint8" and self.patch > 1
        self.centred = leaf.kind == "numbers" and (compact or not self.is_bytes)
        depth, rows, columns = channels * self.patch**2, -(-height // self.patch), -(-width // self.patch)
        self.register_buffer("background", torch.zeros(rows, columns, depth))
        self.register_buffer("scale", torch.tensor((1 / 64 if compact else 1 / 255) if self.is_bytes else 1.0))
        small, nature = [(16, 3, 1)], [(32, 2, 1), (64, 4, 2), (64, 3, 1)]
        plan = small if self.patch == 1 else [(16, 1, 1), (32, 3, 2), (32, 3, 2)] if compact else nature
        self.layers = nn.ModuleList()
        for outputs, kernel, stride in plan:
            # Unless it is padded, a strided layer that does not fit evenly never sees the last row or column.
            pads = [(side - kernel) % stride if plan is nature else kernel // 2 for side in (rows, columns)]
            self.layers.append(Conv(depth, outputs, kernel, stride, (pads[0], pads[1])))
            rows, columns = (
                (side + 2 * pad - kernel) // stride + 1 for side, pad in zip((rows, columns), pads, strict=True)
            )
            depth = outputs
        self.width = rows * columns * depth

    def fit(self, x: Tensor) -> None:
        if self.centred:
            pixels = self._patches(channels_first(x, self.axis), torch.float32)
            self.background.copy_(pixels.median(dim=0).values)
            spread = (pixels - self.background).abs().max()
            if not self.is_bytes and spread > 0:
                self.scale.copy_(1 / spread)

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        x = channels_first(x, self.axis)
        if self.is_bytes and x.is_cpu and not torch.compiler.is_compiling() and len(x) >= FEWEST_TILED:
            x, done = self._tiled(x, dtype)
        else:
            # Bytes and their differences are exact in bfloat16; other numbers are centred before they are rounded.
            exact = dtype if self.is_bytes else torch.float32
            x, done = self._patches(x, exact) - self.background.to(exact), 0
        x = x.to(dtype).permute(0, 3, 1, 2)
        for index in range(done, len(self.layers)):
            x = self.layers[index](x, None if index else self.scale).relu_()
        return x.permute(0, 2, 3, 1).reshape(-1, self.width)

    def _padded(self, x: Tensor) -> Tensor:
        return functional.pad(x, self.padding) if any(self.padding) else x

    def _patches(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        """[B, C, H, W] to [B, rows, columns, C * patch * patch]."""
        rows, columns, depth = self.background.shape
        cut = self._padded(x).reshape(-1, x.shape[1], rows, self.patch, columns, self.patch)
        moved = cut.permute(0, 2, 4, 1, 3, 5).to(dtype, memory_format=torch.contiguous_format)
        return moved.reshape(-1, rows, columns, depth)

    def _tiled(self, x: Tensor, dtype: torch.dtype) -> tuple[Tensor, int]:
        """[B, rows, columns, C] after the layers whose inputs repeat enough to gain from it, and how many they were."""
        from qfleet_core.tiles import Tiles  # numba is slow to import, and only images need it

        tiles = Tiles.of_patches(self._padded(x).contiguous(), self.background)
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, Conv)
            if not (after := tiles.convolved(layer, None if index else self.scale, WORTH_TILING[dtype])):
                return tiles.dense(), index
            tiles = after
        return tiles.dense(), len(self.layers)
