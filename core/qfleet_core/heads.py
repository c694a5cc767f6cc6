"""Heads: features [N, W] to action values [N, A]. Their last layer, and all that follows it, is float32."""

import math

import torch
from torch import Tensor, nn

from qfleet_core import rescaling
from qfleet_core.config import NetworkConfig
from qfleet_core.layers import LayerNorm, Linear, NoisyLinear

COSINES = 64


class Outputs(nn.Module):
    """An optional hidden layer, then `size` numbers for each action, as [N, A, size].

    Dueling: Q = V + A - mean(A). With `halves`, V and A each read one half of the hidden layer.
    """

    def __init__(
        self, config: NetworkConfig, width: int, hidden: int | None, actions: int, *, normalised: bool, halves: bool
    ) -> None:
        super().__init__()
        linear = NoisyLinear if config.noisy else Linear
        self.size = config.atoms if config.head == "categorical" else 1
        self.dueling, self.actions = config.dueling and hidden is not None, actions
        norm = [LayerNorm(hidden)] if hidden and normalised else []
        self.hidden = nn.Sequential(*([linear(width, hidden), *norm, nn.ReLU(inplace=True)] if hidden else []))
        width = hidden or width
        self.value = linear(width // 2, self.size) if halves else None
        self.out = linear(width // 2 if halves else width, (actions + (self.dueling and not halves)) * self.size)

    def forward(self, features: Tensor) -> Tensor:
        x = self.hidden(features).to(torch.float32)
        if self.value is None:
            out = self.out(x)
        else:
            first, second = x.chunk(2, dim=1)
            out = torch.cat([self.value(first), self.out(second)], dim=1)
        out = out.view(-1, self.actions + self.dueling, self.size)
        if not self.dueling:
            return out
        value, advantage = out.split([1, self.actions], dim=1)
        return advantage + (value - advantage.mean(dim=1, keepdim=True))


class Scalar(nn.Module):
    """One number per action. With no `outputs`, the features are those numbers."""

    def __init__(self, config: NetworkConfig, outputs: Outputs | None = None) -> None:
        super().__init__()
        self.outputs, self.rescaled = outputs, config.value_rescaling

    def raw(self, features: Tensor) -> Tensor:
        """The values as they are learned: squashed, under value rescaling."""
        return self.outputs(features).squeeze(2) if self.outputs else features

    def forward(self, features: Tensor) -> Tensor:
        return rescaling.unsquash(self.raw(features)) if self.rescaled else self.raw(features)


class Categorical(nn.Module):
    """C51 (Bellemare et al. 2017): a probability for each of some fixed returns."""

    support: Tensor

    def __init__(self, config: NetworkConfig, outputs: Outputs) -> None:
        super().__init__()
        self.outputs = outputs
        self.register_buffer("support", torch.linspace(*config.value_range, config.atoms), persistent=False)

    def log_probabilities(self, features: Tensor) -> Tensor:
        """[N, A, atoms]"""
        return self.outputs(features).log_softmax(dim=2)

    def forward(self, features: Tensor) -> Tensor:
        return self.outputs(features).softmax(dim=2) @ self.support


class Quantile(nn.Module):
    """IQN (Dabney et al. 2018): the return at any level of its distribution."""

    frequencies: Tensor
    midpoints: Tensor

    def __init__(self, config: NetworkConfig, outputs: Outputs, width: int) -> None:
        super().__init__()
        self.outputs, self.embedding = outputs, Linear(COSINES, width)
        self.register_buffer("frequencies", math.pi * torch.arange(COSINES), persistent=False)
        self.register_buffer("midpoints", (torch.arange(config.quantiles) + 0.5) / config.quantiles, persistent=False)

    def quantiles(self, features: Tensor, levels: Tensor) -> Tensor:
        """[N, A, K] for levels [N, K], or [1, K] that all rows share."""
        cosines = (levels.unsqueeze(2) * self.frequencies).cos().to(features.dtype)
        mixed = features.unsqueeze(1) * self.embedding(cosines).relu_()
        return self.outputs(mixed.flatten(0, 1)).view(-1, levels.shape[1], self.outputs.actions).transpose(1, 2)

    def forward(self, features: Tensor) -> Tensor:
        """The mean over evenly spaced levels, so that a policy is the same every time."""
        return self.quantiles(features, self.midpoints.unsqueeze(0)).mean(dim=2)


Head = Scalar | Categorical | Quantile


def head_for(config: NetworkConfig, outputs: Outputs, width: int) -> Head:
    if config.head == "quantile":
        return Quantile(config, outputs, width)
    return Categorical(config, outputs) if config.head == "categorical" else Scalar(config, outputs)
