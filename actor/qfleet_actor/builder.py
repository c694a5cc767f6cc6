"""Steps of a vector of envs in, blocks out."""

import numpy as np

from qfleet_actor.envs import Step
from qfleet_actor.streams import FrameStreams
from qfleet_core import items
from qfleet_core.config import AgentConfig, Config
from qfleet_core.specs import Arrays, EnvSpec
from qfleet_replay.blocks import Block


def learning_signal(config: AgentConfig, step: Step) -> tuple[np.ndarray, np.ndarray]:
    """The rewards that the agent learns from, and where it must not bootstrap. A time limit is no such place."""
    reward = step.reward.clip(-1, 1) if config.clip_rewards else step.reward
    if config.terminal_on_life_loss and step.life_lost is not None:
        return reward, step.terminated | step.life_lost
    return reward, step.terminated


class BlockBuilder:
    """Every step is counted in exactly one block. The newest wait until the steps that follow them are known."""

    def __init__(self, config: Config, spec: EnvSpec, first: Arrays, envs: int, max_block_steps: int) -> None:
        self._config = config
        self._before, self._after = items.context(config)
        rows = self._before + max_block_steps + self._after
        self._streams = FrameStreams(spec.fields, first, envs, rows)
        self._steps = items.Steps.zeros(rows, envs, 2 * config.network.memory)
        self._age = np.zeros(envs, np.int32)
        self._shipped = self._rows = 0

    @property
    def held_steps(self) -> int:
        """Steps of each env at which no shipped item begins."""
        return self._rows - self._shipped

    @property
    def ready_steps(self) -> int:
        return max(0, self.held_steps - self._after)

    def add(
        self,
        action: np.ndarray,
        step: Step,
        *,
        q_taken: np.ndarray | float = np.nan,
        next_value: np.ndarray | float = np.nan,
        state: np.ndarray | None = None,
    ) -> None:
        """The values are those of the action and of the step's successor. `state` is from before the step."""
        steps, row, ended = self._steps, self._rows, step.terminated | step.truncated
        steps.position[row], steps.age[row], steps.action[row] = self._streams.newest, self._age, action
        steps.reward[row], steps.terminal[row] = learning_signal(self._config.agent, step)
        steps.ended[row], steps.q_taken[row], steps.next_value[row] = ended, q_taken, next_value
        steps.state[row] = 0 if state is None else state
        self._age = (self._age + 1) * ~ended
        self._streams.advance(step.observation, ended, step.final)
        self._rows += 1

    def take(self, *, everything: bool = False) -> Block | None:
        """The items that are ready, if any. With `everything`, also the newest, which end where the steps do."""
        stop = self._shipped + (self.held_steps if everything else self.ready_steps)
        made = items.cut(self._config, self._steps.rows(0, self._rows), self._shipped, stop)
        block = None
        if len(made.lanes):
            last = np.zeros(len(self._age), int)
            np.maximum.at(last, made.lanes, made.references[:, -1])
            frames, starts = self._streams.cut(last)
            references = dict.fromkeys(frames, made.references + starts[made.lanes, None])
            block = Block.encode(frames, references, made.columns, made.priorities)
        self._forget(max(0, stop - self._before))
        self._shipped = min(stop, self._before)
        return block

    def _forget(self, count: int) -> None:
        kept = self._rows - count
        for array in self._steps.arrays().values():
            array[:kept] = array[count : self._rows]
        position = self._steps.position
        position[:kept] -= self._streams.forget_before(position[0] if kept else self._streams.newest)
        self._rows = kept
