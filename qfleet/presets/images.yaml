# Images other than Atari's, with no GPU. Rewards are not clipped. Set env.id.
env: {id: MinAtar/Breakout-v1}
network: {name: compact}
agent: {n_step: 5, double: false}
exploration: {end: 0.01, env_steps: 100_000}
replay: {capacity: 300_000, min_size: 8000, samples_per_insert: 4}
learner: {batch_size: 128, learning_rate: 1e-3, final_learning_rate: 2e-4, target_every: 100}
eval: {episodes: 4, cpu_share: 0.1}
stop: {env_steps: 2e6}
