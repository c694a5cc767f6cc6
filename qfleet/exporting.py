"""A policy as one ONNX file, with input scaling, the mask and the action offset inside."""

import contextlib
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor, nn

from qfleet import outputs
from qfleet.policy import Policy, load_policy
from qfleet.storage.checkpoints import Which
from qfleet_core import references, spaces
from qfleet_core.errors import RunFailed
from qfleet_core.specs import ACTION_MASK, OBSERVATION, Arrays

STATE, NEXT_STATE = "state", "next_state"
OPSET = 18
TRACED_BATCH, CHECKED_BATCHES, CHECKED_STEPS = 3, (1, 16), 3
TOLERANCE = 1e-3
"""The largest difference from torch, as a share of the largest value."""


class _Graph(nn.Module):
    """The policy as a function of tensors in the env's own dtypes, in the order of `names`."""

    def __init__(self, policy: Policy, names: list[str]) -> None:
        super().__init__()
        self.network, self._spec, self._names = policy.predictor.network, policy.spec, names

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        spec, given = self._spec, dict(zip(self._names, tensors, strict=True))
        observation = {leaf.name: given[leaf.name].to(getattr(torch, leaf.field.dtype)) for leaf in spec.leaves}
        mask = None
        if spec.mask_source:
            legal = given[ACTION_MASK if spec.mask_source == "info" else f"{OBSERVATION}/{ACTION_MASK}"].bool()
            mask = observation[ACTION_MASK] = legal | ~legal.any(dim=1, keepdim=True)
        q, state = self.network(observation, (given[STATE],) if STATE in given else (), mask)
        return q, q.argmax(dim=1) + spec.first_action, *state


def export(run: str | os.PathLike[str], output: str | os.PathLike[str], *, checkpoint: Which = "latest") -> float:
    """Write the file once onnxruntime agrees with torch, and return the largest difference between their values."""
    outputs.require("export", "onnx", "onnxscript", "onnxruntime")
    with outputs.replacing(output, ".onnx") as partial:
        policy, rng = load_policy(run, checkpoint), np.random.default_rng(0)
        try:
            _trace(policy, _inputs(policy, TRACED_BATCH, rng), partial)
            return max(_compare(policy, partial, batch, rng) for batch in CHECKED_BATCHES)
        except Exception as error:
            cause = references.explain(error.__cause__ or error)[:600]
            raise RunFailed(f"network.name {policy.config.network.name} could not be exported: {cause}") from error


def _inputs(policy: Policy, batch: int, rng: np.random.Generator) -> Arrays:
    spec = policy.spec
    assert spec.observation_space is not None
    space = spaces.rebuild(spec.observation_space)
    inputs = {leaf.name: _samples(spaces.part_at(space, leaf.path), batch, rng) for leaf in spec.leaves}
    if spec.mask_source == "info":
        inputs[ACTION_MASK] = rng.random((batch, spec.actions)) < 0.6
    return inputs | dict(zip([STATE], map(Tensor.numpy, policy.predictor.network.initial_state(batch)), strict=False))


def _samples(space: Space, batch: int, rng: np.random.Generator) -> np.ndarray:
    if isinstance(space, Box) and space.dtype.kind != "b":  # whose bounds may be as wide as the dtype
        low, high = space.low.astype(float), space.high.astype(float)
        centre = np.clip(0, low, high)
        values = rng.uniform(np.maximum(low, centre - 255), np.minimum(high, centre + 255), (batch, *space.shape))
        return (values if space.dtype.kind == "f" else values.round()).astype(space.dtype)
    space.seed(int(rng.integers(2**31)))
    return np.array([space.sample() for _ in range(batch)], space.dtype)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs and warns about its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _trace(policy: Policy, inputs: Arrays, file: Path) -> None:
    with _quietly():
        torch.onnx.export(
            _Graph(policy, list(inputs)).eval(),
            tuple(map(torch.from_numpy, inputs.values())),
            file,
            input_names=list(inputs),
            output_names=["q_values", "action", *([NEXT_STATE] if STATE in inputs else [])],
            dynamic_shapes=(tuple({0: "batch"} for _ in inputs),),
            opset_version=OPSET,
            external_data=False,
            verbose=False,
        )


def _compare(policy: Policy, file: Path, batch: int, rng: np.random.Generator) -> float:
    """Against the path that `load_policy` takes, over several steps so that state is carried."""
    import onnxruntime

    spec, session = policy.spec, onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    policy.reset()
    largest = 0.0
    carried: Arrays = {}
    for _ in range(CHECKED_STEPS):
        inputs = _inputs(policy, batch, rng) | carried
        q, action, *state = session.run(None, inputs)
        carried = dict(zip([STATE], state, strict=False))
        arrays = {leaf.name: spaces.cast(leaf, inputs[leaf.name]) for leaf in spec.leaves}
        if spec.mask_source:
            arrays[ACTION_MASK] = spaces.legal_actions(
                inputs.get(ACTION_MASK, arrays.get(f"{OBSERVATION}/{ACTION_MASK}"))
            )
        expected = policy.predictor.q_values(arrays)
        legal = expected > -np.inf
        difference = float(np.abs(q[legal] - expected[legal]).max())
        same_choice = np.array_equal(q > -np.inf, legal) and np.array_equal(
            action, q.argmax(axis=1) + spec.first_action
        )
        if not (same_choice and difference <= TOLERANCE * max(1.0, np.abs(expected[legal]).max())):
            raise ValueError(f"onnxruntime and torch disagree, by up to {difference:.3g}")
        largest = max(largest, difference)
    return largest
