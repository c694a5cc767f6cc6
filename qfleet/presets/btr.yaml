# Beyond The Rainbow (Clark et al. 2024): Impala network, IQN, Munchausen targets. For a GPU. Set env.id.
env: {id: ALE/Breakout-v5}
network: {name: impala, spectral_norm: true, head: quantile, noisy: true}
agent: {gamma: 0.997, munchausen: true, clip_rewards: true}
exploration: {end: 0.01, env_steps: 2e6}
replay: {capacity: 1e6, min_size: 200_000, samples_per_insert: 4, priority_exponent: 0.2, importance_exponent: 0.2}
learner: {batch_size: 256, learning_rate: 1e-4, optimizer_epsilon: 1.95e-5, target_every: 500}
stop: {env_steps: 5e7}
checkpoint: {every_s: 120, replay_every_s: 1800}
