"""RLlib's DQN with the Ape-X update (double, dueling, 3-step, prioritized) and the Nature CNN, on Atari.

It gets ale-py's native vector env, uint8 replay, channels-last and fused Adam.
Prints one JSON line: env_steps_per_s, samples_per_s and version.
"""

import os
import secrets
import sys

# Ray reads these on import: listen on loopback only, report nothing, leave no token in the home directory.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()

import gymnasium as gym
import numpy as np
import torch
from ray._private.node import Node
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.dqn_catalog import DQNCatalog
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.torch.encoder import TorchCNNEncoder
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.tune.registry import register_env

from benchmarks.peers import training_workload as workload
from benchmarks.peers.harness import CORES, keep_freed_memory, refuse_default_route, report

N_STEP = 3
NATURE_CNN = DefaultModelConfig(
    conv_filters=[[32, 8, 4, "valid"], [64, 4, 2, "valid"], [64, 3, 1, "valid"]], head_fcnet_hiddens=[512]
)


class ByteEncoder(TorchCNNEncoder):
    """Scales pixels inside the network, so that replay holds and copies bytes and not floats."""

    def _forward(self, inputs: dict, **kwargs: object) -> dict:
        return super()._forward({Columns.OBS: inputs[Columns.OBS].float().div_(255)}, **kwargs)


class ByteCatalog(DQNCatalog):
    def build_encoder(self, framework: str) -> ByteEncoder:
        return ByteEncoder(self._encoder_config).to(memory_format=torch.channels_last)


class FusedAdamLearner(DQNTorchLearner):
    def configure_optimizers_for_module(self, module_id: str, config: DQNConfig) -> None:
        params = self.get_parameters(self.module[module_id])
        optimizer = torch.optim.Adam(params, fused=True)
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=params, lr_or_lr_schedule=config.lr)


def channels_last_atari(env_id: str) -> gym.vector.VectorEnv:
    space = gym.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    return gym.wrappers.vector.TransformObservation(
        workload.native_atari(env_id, gym.vector.AutoresetMode.NEXT_STEP),
        lambda stacks: np.stack(list(stacks.swapaxes(0, 1)), axis=-1),
        observation_space=gym.vector.utils.batch_space(space, workload.ENVS),
        single_observation_space=space,
    )


def configure(env_id: str, samples_per_insert: float, vector_steps: int, batch_size: int) -> DQNConfig:
    register_env("atari", lambda _: channels_last_atari(env_id))
    return (
        DQNConfig()
        .environment("atari", disable_env_checking=True)
        .env_runners(
            num_env_runners=0,
            num_envs_per_env_runner=workload.ENVS,
            gym_env_vectorize_mode="vector_entry_point",
            rollout_fragment_length=vector_steps,
            episodes_to_numpy=False,
        )
        .learners(learner_class=FusedAdamLearner)
        .rl_module(rl_module_spec=RLModuleSpec(catalog_class=ByteCatalog), model_config=NATURE_CNN)
        .training(
            double_q=True,
            dueling=True,
            n_step=N_STEP,
            lr=1e-4,
            epsilon=workload.EPSILON,
            train_batch_size_per_learner=batch_size,
            training_intensity=samples_per_insert,
            num_steps_sampled_before_learning_starts=workload.LEARNING_STARTS,
            target_network_update_freq=workload.TARGET_COPY_ENV_STEPS,
            replay_buffer_config={
                "type": "PrioritizedEpisodeReplayBuffer",
                "capacity": workload.CAPACITY,
                "alpha": 0.6,
                "beta": 0.4,
            },
        )
        .reporting(min_sample_timesteps_per_iteration=0)
        .debugging(seed=0)
    )


def main() -> None:
    args = workload.parse_arguments(__doc__)
    refuse_default_route("Ray may query cloud metadata addresses and report usage")
    if not args.env.startswith("ALE/"):
        sys.exit(f"{args.env} is not an Atari game, and this script builds a CNN; try ALE/Pong-v5")
    keep_freed_memory()
    # The API server is the process that makes those queries, and training does not need it.
    Node.start_api_server = lambda *_args, **_kwargs: None
    cycle = workload.shortest_cycle(args.samples_per_insert, args.batch_size, min_vector_steps=N_STEP)
    config = configure(args.env, float(args.samples_per_insert), cycle.vector_steps, args.batch_size)
    algorithm = config.build_algo()
    torch.set_num_threads(CORES)

    def run_cycle() -> workload.Progress:
        result = algorithm.train()
        learner = result.get("learners", {}).get("default_policy", {})
        return workload.Progress(
            int(result["env_runners"]["num_env_steps_sampled_lifetime"]),
            int(learner.get("num_module_steps_trained_lifetime", 0)) // args.batch_size,
        )

    rates = workload.steady_rates(run_cycle, batch_size=args.batch_size, seconds=args.seconds)
    algorithm.stop()
    report("ray", rates)


if __name__ == "__main__":
    main()
