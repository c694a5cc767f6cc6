"""Recorded steps to replay items: n-step transitions, or sequences of them for a recurrent network."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from qfleet_core import rescaling
from qfleet_core.config import Config
from qfleet_core.specs import OBSERVATION, STEPS, Arrays, EnvSpec, Field, ReplaySpec

MAX_PRIORITY_SHARE = 0.9


@dataclass(frozen=True)
class Steps:
    """Each array is [rows, lanes, ...]. A lane is one env's steps in time order."""

    position: np.ndarray
    """Of the observation in its lane's stream of frames. What the step led to is at the next position."""
    age: np.ndarray
    """Steps since the episode began."""
    action: np.ndarray
    reward: np.ndarray
    terminal: np.ndarray
    """Nothing is bootstrapped after this step."""
    ended: np.ndarray
    """The next row is another episode."""
    q_taken: np.ndarray
    next_value: np.ndarray
    """These two are NaN where no network has valued the step."""
    state: np.ndarray
    """The network's, before it saw the observation."""

    @classmethod
    def zeros(cls, rows: int, lanes: int, state_width: int) -> Self:
        dtypes = ["int32"] * 3 + ["float64", "bool", "bool", "float64", "float64"]
        columns = [np.zeros((rows, lanes), dtype) for dtype in dtypes]
        return cls(*columns, np.zeros((rows, lanes, state_width), np.float32))  # type: ignore[call-arg]

    def arrays(self) -> Arrays:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def rows(self, start: int, stop: int) -> Self:
        return replace(self, **{name: array[start:stop] for name, array in self.arrays().items()})


class Items(NamedTuple):
    lanes: np.ndarray
    references: np.ndarray
    """[items, R] positions, each in its item's lane."""
    columns: Arrays
    priorities: np.ndarray


def replay_spec(config: Config, spec: EnvSpec) -> ReplaySpec:
    shape = (config.agent.sequence_length,) if config.network.memory else ()
    columns = {"action": Field("int32", shape), "reward": Field("float32", shape), "discount": Field("float32", shape)}
    if not config.network.memory:
        return ReplaySpec(spec.fields, columns)
    columns |= {
        "summed": Field("int16", shape),
        "state": Field("float32", (2 * config.network.memory,)),
        "burns_in": Field("bool"),
        STEPS: Field("int32"),
    }
    return ReplaySpec(spec.fields, columns, (OBSERVATION,), span=sum(context(config)) + 2)


def period(config: Config) -> int:
    """Steps between the starts of two items."""
    return max(config.agent.sequence_length // 2, config.agent.burn_in, 1) if config.network.memory else 1


def context(config: Config) -> tuple[int, int]:
    """How many steps before and after its first one an item is made from."""
    agent = config.agent
    return (agent.burn_in, agent.sequence_length + agent.n_step - 2) if config.network.memory else (0, agent.n_step - 1)


def cut(config: Config, steps: Steps, start: int, stop: int) -> Items:
    """The items that begin in rows start to stop. One that would pass the last row is made from what there is."""
    return (_sequences if config.network.memory else _transitions)(config, steps, start, stop)


def _windows(config: Config, steps: Steps) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each step: its n-step reward, the bootstrap's discount, the number of rewards summed, and a priority."""
    reward, discount = steps.reward.copy(), config.agent.gamma * ~steps.terminal
    summed, value = np.ones(reward.shape, np.int16), steps.next_value.copy()
    goes_on = ~(steps.ended | steps.terminal)
    is_open = goes_on
    for k in range(1, min(config.agent.n_step, len(reward))):
        is_open = is_open[:-1]  # row t's window takes in row t + k
        reward[:-k] += is_open * discount[:-k] * steps.reward[k:]
        discount[:-k] *= np.where(is_open, config.agent.gamma * ~steps.terminal[k:], 1.0)
        value[:-k] = np.where(is_open, steps.next_value[k:], value[:-k])
        summed[:-k] += is_open
        is_open = is_open & goes_on[k:]
    scale = rescaling.squash if config.network.value_rescaling else np.asarray
    error = np.abs(scale(reward + discount * value) - scale(steps.q_taken))
    priority = np.where(np.isnan(error), np.maximum(1, np.abs(scale(reward))), error)
    return reward.astype(np.float32), discount.astype(np.float32), summed, priority.clip(config.replay.first_priority)


def _transitions(config: Config, steps: Steps, start: int, stop: int) -> Items:
    arrays = steps.position, steps.action, *_windows(config, steps)
    position, action, reward, discount, summed, priority = (array[start:stop].T.ravel() for array in arrays)
    lanes = np.arange(steps.position.shape[1]).repeat(stop - start)
    columns = {"action": action, "reward": reward, "discount": discount}
    return Items(lanes, np.stack([position, position + summed], axis=1), columns, priority)


def _sequences(config: Config, steps: Steps, start: int, stop: int) -> Items:
    """A sequence stays within its episode. Past the end it repeats the last observation, and `summed` is 0."""
    (burn_in, after), length = context(config), config.agent.sequence_length
    lanes, rows = (steps.age[start:stop].T % period(config) == 0).nonzero()
    rows, last_row = rows + start, len(steps.age) - 1
    ahead = rows[:, None] + np.arange(after + 1)
    at = np.minimum(ahead, last_row), lanes[:, None]
    available = ((steps.age[at] == steps.age[rows, lanes, None] + np.arange(after + 1)) & (ahead <= last_row)).sum(1)
    valid, trained = np.arange(length) < available[:, None], (at[0][:, :length], at[1])
    reward, discount, summed, priority = (array[trained] * valid for array in _windows(config, steps))
    burns_in = steps.age[rows, lanes] > 0
    offsets = np.arange(-burn_in, after + 2).clip(-burn_in * burns_in[:, None], available[:, None])
    columns = {
        "action": steps.action[trained] * valid,
        "reward": reward,
        "discount": discount,
        "summed": summed,
        "state": steps.state[rows - burn_in * burns_in, lanes],
        "burns_in": burns_in,
        STEPS: np.minimum(available, period(config)).astype(np.int32),
    }
    mixed = MAX_PRIORITY_SHARE * priority.max(axis=1) + (1 - MAX_PRIORITY_SHARE) * priority.sum(1) / valid.sum(1)
    return Items(lanes, steps.position[rows, lanes, None] + offsets, columns, mixed)
