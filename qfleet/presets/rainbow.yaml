# Rainbow (Hessel et al. 2018): C51 and noisy nets on top of double, dueling, prioritized n-step DQN. Set env.id.
env: {id: ALE/Breakout-v5}
network: {name: nature, head: categorical, noisy: true}
agent: {clip_rewards: true, terminal_on_life_loss: true}
exploration: {start: 0, end: 0}
actors: {count: 1, envs_per_actor: 8}
replay: {capacity: 1e6, min_size: 20_000, samples_per_insert: 8}
learner: {batch_size: 32, learning_rate: 6.25e-5, optimizer_epsilon: 1.5e-4, target_every: 2000}
stop: {env_steps: 5e7}
checkpoint: {every_s: 120, replay_every_s: 1800}
