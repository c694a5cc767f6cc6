"""Stable-Baselines3's DQN with rl-baselines3-zoo's tuned settings, until Gymnasium's mark for the env is confirmed.

It is judged as a qfleet run is: 10 greedy episodes, and if they reach the mark, 50 fresh ones.
Prints one JSON line: solved (0 or 1), env_steps and version.
"""

import argparse
import time

import gymnasium as gym
import torch
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from benchmarks.peers.harness import keep_freed_memory, report

EVALUATE_EVERY = 2500
# The figures are those of hyperparams/dqn.yml in rl-baselines3-zoo (MIT).
SETTINGS = {
    "total_timesteps": (50_000, 100_000),
    "learning_rate": (2.3e-3, 6.3e-4),
    "batch_size": (64, 128),
    "buffer_size": (100_000, 50_000),
    "learning_starts": (1000, 0),
    "target_update_interval": (10, 250),
    "train_freq": (256, 4),
    "gradient_steps": (128, -1),
    "exploration_fraction": (0.16, 0.12),
    "exploration_final_eps": (0.04, 0.1),
}
COLUMN = {"CartPole-v1": 0, "Acrobot-v1": 1, "LunarLander-v3": 1}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", choices=COLUMN, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, required=True, help="give up after this long")
    args = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    settings = {name: values[COLUMN[args.env]] for name, values in SETTINGS.items()}
    budget, policy = settings.pop("total_timesteps"), {"net_arch": [256, 256], "optimizer_kwargs": {"fused": True}}
    model = DQN("MlpPolicy", args.env, policy_kwargs=policy, seed=args.seed, device="cpu", **settings)
    judges, mark = make_vec_env(args.env, 10, seed=1000 + 10 * args.seed), gym.spec(args.env).reward_threshold
    deadline, solved = time.monotonic() + args.seconds, False

    def goes_on(*_: object) -> bool:
        nonlocal solved
        if model.num_timesteps % EVALUATE_EVERY == 0:
            solved = all(evaluate_policy(model, judges, episodes)[0] >= mark for episodes in (10, 50))
        return not solved and time.monotonic() < deadline

    model.learn(budget, goes_on)
    report("stable-baselines3", {"solved": int(solved), "env_steps": model.num_timesteps})


if __name__ == "__main__":
    main()
