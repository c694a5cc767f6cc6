"""Steps of a vector of envs in, blocks of n-step transitions out."""

import numpy as np

from qfleet_actor.envs import Step
from qfleet_actor.streams import FrameStreams
from qfleet_core.config import AgentConfig
from qfleet_core.specs import Arrays, EnvSpec
from qfleet_replay.blocks import Block


def learning_signal(config: AgentConfig, step: Step) -> tuple[np.ndarray, np.ndarray]:
    """The rewards that the agent learns from, and where it must not bootstrap. A time limit is no such place."""
    reward = step.reward.clip(-1, 1) if config.clip_rewards else step.reward
    if config.terminal_on_life_loss and step.life_lost is not None:
        return reward, step.terminated | step.life_lost
    return reward, step.terminated


class BlockBuilder:
    """Every step becomes exactly one item. The last n - 1 wait for their rewards and go in the next block."""

    def __init__(self, config: AgentConfig, spec: EnvSpec, first: Arrays, envs: int, max_block_steps: int) -> None:
        self._config = config
        rows = max_block_steps + config.n_step - 1
        self._streams = FrameStreams(spec.fields, first, envs, rows)
        self._rows = 0
        self._whole = np.zeros((5, rows, envs), np.int32)
        self._real = np.zeros((3, rows, envs))

    @property
    def held_steps(self) -> int:
        """Steps of each env that are in no block yet."""
        return self._rows

    @property
    def ready_steps(self) -> int:
        return max(0, self._rows - (self._config.n_step - 1))

    def add(self, action: np.ndarray, step: Step, *, q_taken: np.ndarray, next_value: np.ndarray) -> None:
        """The values are those of the action and of the step's successor, or NaN before there are weights."""
        reward, terminal = learning_signal(self._config, step)
        ended = step.terminated | step.truncated
        position = self._streams.newest.copy()
        successor = self._streams.advance(step.observation, ended, step.final)
        self._whole[:, self._rows] = position, successor, action, terminal, ended | terminal
        self._real[:, self._rows] = reward, q_taken, next_value
        self._rows += 1

    def take(self, *, everything: bool = False) -> Block:
        """The steps that are ready. With `everything`, also the newest, each summing the rewards there are."""
        count = self._rows if everything else self.ready_steps
        position, successor, action = self._whole[:3, : self._rows]
        _, q_taken, next_value = self._real[:, : self._rows]
        reward, discount, last = self._windows(count)
        successors = np.take_along_axis(successor, last, axis=0)
        error = np.abs(reward + discount * np.take_along_axis(next_value, last, axis=0) - q_taken[:count])
        priorities = np.where(np.isnan(error), np.maximum(1, np.abs(reward)), error)

        frames, starts = self._streams.cut(successors[-1])
        references = (np.stack([position[:count].T, successors.T], axis=2) + starts[:, None, None]).reshape(-1, 2)
        columns = {
            "action": action[:count].T.flatten(),
            "reward": reward.T.ravel().astype(np.float32),
            "discount": discount.T.ravel().astype(np.float32),
        }
        block = Block.encode(frames, dict.fromkeys(frames, references), columns, priorities.T.ravel())
        self._forget(count)
        return block

    def _windows(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For the first `count` rows: the discounted reward sum, the bootstrap's discount, and the last row summed."""
        (terminal, closes), rewards = self._whole[3:], self._real[0]
        shape = count, rewards.shape[1]
        total, discount, last, is_open = (
            np.zeros(shape),
            np.ones(shape),
            np.zeros(shape, int),
            np.ones(shape, bool),
        )
        for k in range(self._config.n_step):
            rows = np.arange(k, k + count)
            is_open &= (rows < self._rows)[:, None]
            rows = np.minimum(rows, self._rows - 1)
            total += is_open * discount * rewards[rows]
            discount = np.where(is_open, discount * self._config.gamma * (1 - terminal[rows]), discount)
            last = np.where(is_open, rows[:, None], last)
            is_open &= closes[rows] == 0
        return total, discount, last

    def _forget(self, count: int) -> None:
        kept = self._rows - count
        for table in self._whole, self._real:
            table[:, :kept] = table[:, count : self._rows]
        oldest = self._whole[0, 0] if kept else self._streams.newest
        self._whole[:2, :kept] -= self._streams.forget_before(oldest)
        self._rows = kept
