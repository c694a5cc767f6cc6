# Atari Pong without sticky actions, to a score of 18, on a CPU.
env: {id: PongNoFrameskip-v4}
network: {name: compact}
agent: {n_step: 5, double: false, clip_rewards: true}
exploration: {end: 0.01, env_steps: 40_000}
replay: {capacity: 200_000, min_size: 8000, samples_per_insert: 4}
learner: {batch_size: 128, learning_rate: 1e-3, target_every: 100}
eval: {episodes: 2, confirm_episodes: 20}
stop: {env_steps: 2e6, eval_return: 18}
