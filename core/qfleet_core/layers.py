"""Layers that compute in their input's dtype, whatever dtype their parameters are kept in."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight.to(x.dtype), self.bias.to(x.dtype))


class Conv(nn.Conv2d):
    def forward(self, x: Tensor, scale: Tensor | None = None) -> Tensor:
        """`scale` multiplies the input. It is applied to the weights, which are far smaller."""
        weight = self.weight if scale is None else self.weight * scale
        return functional.conv2d(x, weight.to(x.dtype), self.bias.to(x.dtype), self.stride, self.padding)


class LayerNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.normalized_shape, self.weight.to(x.dtype), self.bias.to(x.dtype))


class Head(nn.Module):
    """Action values in float32. Dueling: Q = V + A - mean(A), from shared features or from one half each."""

    def __init__(self, width: int, actions: int, *, dueling: bool, halves: bool = False) -> None:
        super().__init__()
        self.dueling = dueling
        self.value = nn.Linear(width // 2, 1) if halves else None
        self.out = nn.Linear(width // 2, actions) if halves else nn.Linear(width, actions + dueling)

    def forward(self, features: Tensor) -> Tensor:
        features = features.to(torch.float32)
        if not self.dueling:
            return self.out(features)
        if self.value is None:
            both = self.out(features)
            value, advantage = both[:, :1], both[:, 1:]
        else:
            first, second = features.chunk(2, dim=1)
            value, advantage = self.value(first), self.out(second)
        return advantage + (value - advantage.mean(dim=1, keepdim=True))
