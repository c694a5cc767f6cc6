"""Stable-Baselines3's DQN (1-step, uniform replay): the Nature CNN on Atari, two layers of 256 elsewhere.

It gets ale-py's native vector env, channels-last and fused Adam.
Prints one JSON line: env_steps_per_s, samples_per_s and version.
"""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from benchmarks.peers import training_workload as workload
from benchmarks.peers.harness import CORES, keep_freed_memory, report

STEPS_PER_CALL = 256  # so that the set-up in each call to `learn` does not count against it


class VectorAdapter(VecEnv):
    """A Gymnasium vector env with same-step autoreset, behind Stable-Baselines3's interface."""

    def __init__(self, envs: gym.vector.VectorEnv) -> None:
        self._envs = envs
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def reset(self) -> np.ndarray:
        return self._envs.reset(seed=0)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self._envs.step(self._actions)
        ends = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        for env in np.flatnonzero(ends):
            infos[env]["terminal_observation"] = info["final_obs"][env]
            infos[env]["TimeLimit.truncated"] = not terminated[env]
        return observations, rewards, ends, infos

    def close(self) -> None:
        self._envs.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self._envs, attr_name)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError

    def env_method(self, *args: Any, **kwargs: Any) -> list[Any]:
        raise NotImplementedError


def build(env_id: str, cycle: workload.Cycle, batch_size: int) -> DQN:
    same_step = gym.vector.AutoresetMode.SAME_STEP
    if env_id.startswith("ALE/"):
        envs, policy, layers = workload.native_atari(env_id, same_step), "CnnPolicy", []
    else:
        envs = gym.make_vec(env_id, workload.ENVS, "sync", vector_kwargs={"autoreset_mode": same_step})
        policy, layers = "MlpPolicy", [256, 256]
    model = DQN(
        policy,
        VectorAdapter(envs),
        policy_kwargs={"net_arch": layers, "optimizer_kwargs": {"fused": True}},
        buffer_size=workload.CAPACITY,
        learning_starts=workload.LEARNING_STARTS,
        batch_size=batch_size,
        train_freq=cycle.vector_steps,
        gradient_steps=cycle.updates,
        target_update_interval=workload.TARGET_COPY_ENV_STEPS,
        exploration_initial_eps=workload.EPSILON,
        exploration_final_eps=workload.EPSILON,
        device="cpu",
        seed=0,
    )
    model.policy.to(memory_format=torch.channels_last)
    model.set_logger(Logger(folder=None, output_formats=[]))
    return model


def main() -> None:
    args = workload.parse_arguments(__doc__)
    keep_freed_memory()
    torch.set_num_threads(CORES)
    cycle = workload.shortest_cycle(args.samples_per_insert, args.batch_size)
    model = build(args.env, cycle, args.batch_size)

    def run_cycle() -> workload.Progress:
        model.learn(max(cycle.vector_steps * workload.ENVS, STEPS_PER_CALL), reset_num_timesteps=False)
        return workload.Progress(model.num_timesteps, model._n_updates)

    rates = workload.steady_rates(run_cycle, batch_size=args.batch_size, seconds=args.seconds)
    report("stable-baselines3", rates)


if __name__ == "__main__":
    main()
