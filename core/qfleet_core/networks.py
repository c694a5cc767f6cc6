"""Q-networks. Every one maps (observation, state, mask) to (q, state); feed-forward ones have an empty state."""

import itertools
import math
from collections.abc import Mapping

import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn.utils.parametrize import is_parametrized

from qfleet_core import references
from qfleet_core.config import BUILT_IN_NETWORKS, IMAGE_NETWORKS, NetworkConfig
from qfleet_core.encoders import Categories, Encoder, Flags, Image, Numbers
from qfleet_core.heads import Head, Outputs, Scalar, head_for
from qfleet_core.impala import Impala
from qfleet_core.layers import Conv, LayerNorm, Linear, NoisyLinear
from qfleet_core.memory import Memory
from qfleet_core.spaces import rebuild
from qfleet_core.specs import OBSERVATION, Arrays, EnvSpec, Leaf, channel_axis

Observation = Mapping[str, Tensor]
State = tuple[Tensor, ...]


def masked(q: Tensor, mask: Tensor | None) -> Tensor:
    return q if mask is None else q.masked_fill(~mask, -torch.inf)


class QNetwork(nn.Module):
    """Observations become features, which pass through a memory if there is one, and a head."""

    head: Head

    def __init__(self) -> None:
        super().__init__()
        self.memory: Memory | None = None

    def forward(self, observation: Observation, state: State = (), mask: Tensor | None = None) -> tuple[Tensor, State]:
        """Values [B, A] in float32, minus infinity where `mask` forbids an action."""
        features = self.features(observation)
        if self.memory:
            features, after = self.memory(features, *(state or self.initial_state(len(features))))
            state = (after,)
        return masked(self.head(features), mask), state

    def features(self, observation: Observation) -> Tensor:
        raise NotImplementedError

    def initial_state(self, batch: int) -> State:
        return (self.memory.initial_state(batch),) if self.memory else ()

    def fit_inputs(self, observation: Observation) -> None:
        """Take input statistics from warm-up observations. They stay fixed afterwards."""

    def freeze(self, *, noisy: bool = False) -> "QNetwork":
        """Make this a copy that only loads weights and predicts. Noisy layers use their means unless `noisy`."""
        self.requires_grad_(False).eval()
        for layer in self.modules():
            if isinstance(layer, NoisyLinear):
                layer.train(noisy)
        return self

    def load_arrays(self, arrays: Arrays) -> None:
        self.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})


def encoder_for(leaf: Leaf, config: NetworkConfig) -> Encoder:
    if config.name not in IMAGE_NETWORKS or channel_axis(leaf) is None:
        return {"numbers": Numbers, "flags": Flags, "categories": Categories}[leaf.kind](leaf)
    if config.name == "impala":
        return Impala(leaf, spectral=config.spectral_norm)
    return Image(leaf, compact=config.name == "compact")


class BuiltIn(QNetwork):
    """An encoder per observation leaf, then dense layers. The last dense layer belongs to the head."""

    def __init__(self, config: NetworkConfig, spec: EnvSpec, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.inputs = {leaf.name: encoder_for(leaf, config) for leaf in spec.leaves}
        self.encoders = nn.ModuleList(self.inputs.values())
        width = sum(encoder.width for encoder in self.inputs.values())
        halves = config.name in ("nature", "impala") and config.dueling
        widths = {"linear": (), "mlp": config.hidden, "compact": (256,)}.get(config.name, (1024 if halves else 512,))
        shared = widths[:-1] or ((config.memory,) if config.memory else ())
        normalised = config.name == "compact" or (config.name == "mlp" and config.layer_norm)
        trunk: list[nn.Module] = [LayerNorm(width)] if config.name == "compact" else []
        for inputs, width in itertools.pairwise((width, *shared)):  # noqa: B020
            trunk += [Linear(inputs, width), *([LayerNorm(width)] if normalised else []), nn.ReLU(inplace=True)]
        self.trunk = nn.Sequential(*trunk)
        if config.memory:
            self.memory, width = Memory(width, config.memory), config.memory
        hidden = widths[-1] if widths else None
        outputs = Outputs(config, width, hidden, spec.actions, normalised=normalised, halves=halves)
        self.head = head_for(config, outputs, width)
        self.to(memory_format=torch.channels_last)

    def features(self, observation: Observation) -> Tensor:
        features = [encoder(observation[name], self.dtype) for name, encoder in self.inputs.items()]
        return self.trunk(features[0] if len(features) == 1 else torch.cat(features, dim=1))

    def fit_inputs(self, observation: Observation) -> None:
        for name, encoder in self.inputs.items():
            encoder.fit(observation[name])

    def freeze(self, *, noisy: bool = False) -> QNetwork:
        # Rounded once here instead of on every call, but for layers whose weights are scaled before they are rounded.
        scaled = [encoder.layers[0] for encoder in self.inputs.values() if isinstance(encoder, Image)]
        assert self.head.outputs is not None
        for part in self.encoders, self.trunk, *([] if self.memory else [self.head.outputs.hidden]):
            for layer in part.modules():
                if isinstance(layer, Conv | Linear) and layer not in scaled and not is_parametrized(layer):
                    layer.to(self.dtype)
        return super().freeze(noisy=noisy)


class Table(QNetwork):
    """A value for each action in each combination of an observation's categories."""

    strides: Tensor

    def __init__(self, config: NetworkConfig, spec: EnvSpec) -> None:
        super().__init__()
        counts = [count for leaf in spec.leaves for count in leaf.category_counts]
        strides = [math.prod(counts[:index]) for index in range(len(counts))]
        firsts = (first for leaf in spec.leaves for first in leaf.first_category)
        self.offset = sum(first * stride for first, stride in zip(firsts, strides, strict=True))
        self.sizes = {leaf.name: len(leaf.category_counts) for leaf in spec.leaves if leaf.category_counts}
        self.register_buffer("strides", torch.tensor(strides), persistent=False)
        self.table = nn.Parameter(torch.zeros(math.prod(counts), spec.actions))
        self.head = Scalar(config)

    def features(self, observation: Observation) -> Tensor:
        entries = torch.cat([observation[name].reshape(-1, size) for name, size in self.sizes.items()], dim=1)
        return self.table.index_select(0, (entries * self.strides).sum(dim=1) - self.offset)


class UserNetwork(QNetwork):
    """A plain module from the user. It gets observations nested as the env gives them, with a batch axis."""

    def __init__(self, config: NetworkConfig, spec: EnvSpec) -> None:
        super().__init__()
        assert spec.observation_space is not None
        self.space = rebuild(spec.observation_space)
        actions = spaces.Discrete(spec.actions, start=spec.first_action)
        self.module = references.load(config.name)(self.space, actions, **config.kwargs)
        self.head = Scalar(config)

    def features(self, observation: Observation) -> Tensor:
        return self.module(nested(self.space, observation)).to(torch.float32)


def nested(space: spaces.Space, leaves: Mapping[str, object], name: str = OBSERVATION) -> object:
    """Arrays or tensors by leaf name, in the nesting of the observation space."""
    if isinstance(space, spaces.Dict):
        return {key: nested(part, leaves, f"{name}/{key}") for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(nested(part, leaves, f"{name}/{index}") for index, part in enumerate(space))
    return leaves[name]


def has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return torch.cpu._is_avx512_bf16_supported()


def build_network(config: NetworkConfig, spec: EnvSpec, device: torch.device | str = "cpu") -> QNetwork:
    if config.name not in BUILT_IN_NETWORKS:
        return UserNetwork(config, spec).to(device)
    if config.name == "table":
        return Table(config, spec).to(device)
    automatic = config.name in IMAGE_NETWORKS and has_native_bfloat16(torch.device(device))
    reduced = automatic if config.precision == "auto" else config.precision == "bfloat16"
    return BuiltIn(config, spec, torch.bfloat16 if reduced else torch.float32).to(device)
