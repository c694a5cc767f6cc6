# One quick recipe for any Atari game, with no GPU. Set env.id.
env: {id: ALE/Breakout-v5}
network: {name: compact}
agent: {gamma: 0.97, n_step: 5, double: false, clip_rewards: true, terminal_on_life_loss: true}
exploration: {end: 0.01, env_steps: 40_000}
replay: {capacity: 300_000, min_size: 8000, samples_per_insert: 4, first_priority: 1.7}
learner: {batch_size: 128, learning_rate: 1e-3, final_learning_rate: 2e-4, target_every: 100, publish_every: 4}
eval: {episodes: 4, cpu_share: 0.1}
stop: {env_steps: 2e6}
