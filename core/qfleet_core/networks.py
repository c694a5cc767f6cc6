"""Q-networks. Every one maps (observation, state, mask) to (q, state); feed-forward ones have an empty state."""

import itertools
from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from qfleet_core import references
from qfleet_core.config import BUILT_IN_NETWORKS, NetworkConfig
from qfleet_core.encoders import Encoder, encoder_for
from qfleet_core.layers import Conv, Head, LayerNorm, Linear
from qfleet_core.spaces import rebuild
from qfleet_core.specs import OBSERVATION, Arrays, EnvSpec

Observation = Mapping[str, Tensor]
State = tuple[Tensor, ...]


class QNetwork(nn.Module):
    def forward(self, observation: Observation, state: State = (), mask: Tensor | None = None) -> tuple[Tensor, State]:
        """Values [B, A] in float32, minus infinity where `mask` forbids an action."""
        q = self.values(observation)
        return (q if mask is None else q.masked_fill(~mask, -torch.inf)), state

    def values(self, observation: Observation) -> Tensor:
        raise NotImplementedError

    def initial_state(self, batch: int) -> State:
        return ()

    def fit_inputs(self, observation: Observation) -> None:
        """Take input statistics from warm-up observations. They stay fixed afterwards."""

    def freeze(self) -> "QNetwork":
        """Make this a copy that only loads weights and predicts."""
        return self.requires_grad_(False).eval()

    def load_arrays(self, arrays: Arrays) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


class BuiltIn(QNetwork):
    """An encoder per observation leaf, a dense trunk, and a head."""

    def __init__(self, config: NetworkConfig, spec: EnvSpec, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.inputs: dict[str, Encoder] = {leaf.name: encoder_for(leaf, config.name) for leaf in spec.leaves}
        self.encoders = nn.ModuleList(self.inputs.values())
        features = sum(encoder.width for encoder in self.inputs.values())
        halves = config.name == "nature" and config.dueling
        widths = {"mlp": config.hidden, "compact": (256,), "nature": (1024 if halves else 512,)}[config.name]
        normalised = config.name == "compact" or (config.name == "mlp" and config.layer_norm)
        trunk: list[nn.Module] = [LayerNorm(features)] if config.name == "compact" else []
        for inputs, outputs in itertools.pairwise((features, *widths)):
            trunk += [
                Linear(inputs, outputs),
                *([LayerNorm(outputs)] if normalised else []),
                nn.ReLU(inplace=True),
            ]
        self.trunk = nn.Sequential(*trunk)
        self.head = Head(widths[-1], spec.actions, dueling=config.dueling, halves=halves)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def values(self, observation: Observation) -> Tensor:
        features = [encoder(observation[name], self.dtype) for name, encoder in self.inputs.items()]
        return self.head(self.trunk(features[0] if len(features) == 1 else torch.cat(features, dim=1)))

    def fit_inputs(self, observation: Observation) -> None:
        for name, encoder in self.inputs.items():
            encoder.fit(observation[name])

    def freeze(self) -> QNetwork:
        # Rounded once here instead of on every call. A first convolution is scaled before it is rounded.
        scaled = [encoder.layers[0] for encoder in self.encoders if hasattr(encoder, "layers")]  # type: ignore[index]
        for layer in self.modules():
            if isinstance(layer, Conv | Linear | LayerNorm) and layer not in scaled:
                layer.to(self.dtype)
        return super().freeze()


class UserNetwork(QNetwork):
    """A plain module from the user. It gets observations nested as the env gives them, with a batch axis."""

    def __init__(self, config: NetworkConfig, spec: EnvSpec) -> None:
        super().__init__()
        assert spec.observation_space is not None
        self.space = rebuild(spec.observation_space)
        actions = spaces.Discrete(spec.actions, start=spec.first_action)
        self.module = references.load(config.name)(self.space, actions, **config.kwargs)

    def values(self, observation: Observation) -> Tensor:
        return self.module(_nested(self.space, OBSERVATION, observation)).to(torch.float32)


def _nested(space: spaces.Space, name: str, observation: Observation) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _nested(part, f"{name}/{key}", observation) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_nested(part, f"{name}/{index}", observation) for index, part in enumerate(space))
    return observation[name]


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.cpu._is_avx512_bf16_supported()


def build_network(config: NetworkConfig, spec: EnvSpec, device: torch.device | str = "cpu") -> QNetwork:
    if config.name not in BUILT_IN_NETWORKS:
        return UserNetwork(config, spec).to(device)
    automatic = config.name != "mlp" and has_native_bfloat16(torch.device(device))
    reduced = automatic if config.precision == "auto" else config.precision == "bfloat16"
    return BuiltIn(config, spec, torch.bfloat16 if reduced else torch.float32).to(device)
