"""The Impala encoder (Espeholt et al. 2018) as Beyond The Rainbow uses it (Clark et al. 2024)."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import spectral_norm

from qfleet_core.encoders import Encoder, channels_first
from qfleet_core.layers import Conv
from qfleet_core.specs import Leaf, channel_axis

WIDTHS = 32, 64, 64
POOLED_SIDE = 6


class Residual(nn.Module):
    def __init__(self, width: int, *, spectral: bool) -> None:
        super().__init__()
        convolutions = [Conv(width, width, 3, padding=1) for _ in range(2)]
        self.first, self.second = [spectral_norm(layer) if spectral else layer for layer in convolutions]

    def forward(self, x: Tensor) -> Tensor:
        return x + self.second(self.first(x.relu()).relu_())


class Impala(Encoder):
    scale: Tensor

    def __init__(self, leaf: Leaf, *, spectral: bool) -> None:
        super().__init__()
        self.axis = channel_axis(leaf)
        _, depth, *sides = channels_first(torch.empty(1, *leaf.field.shape), self.axis).shape
        self.register_buffer("scale", torch.ones(()))
        layers: list[nn.Module] = []
        for width in WIDTHS:
            residuals = [Residual(width, spectral=spectral) for _ in range(2)]
            layers += [Conv(depth, width, 3, padding=1), nn.MaxPool2d(3, 2, 1), *residuals]
            depth, sides = width, [-(-side // 2) for side in sides]
        # For 84x84 frames, one more such pool is exactly the paper's adaptive one.
        while max(sides) > POOLED_SIDE:
            layers, sides = [*layers, nn.MaxPool2d(3, 2, 1)], [-(-side // 2) for side in sides]
        self.stages = nn.Sequential(*layers)
        self.width = depth * sides[0] * sides[1]

    def fit(self, x: Tensor) -> None:
        largest = x.float().abs().max()
        self.scale.copy_(1 / torch.where(largest > 0, largest, 1))

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        x = (channels_first(x, self.axis) * self.scale).to(dtype, memory_format=torch.channels_last)
        return functional.relu(self.stages(x)).permute(0, 2, 3, 1).reshape(-1, self.width)
