# DQN with the settings of Mnih et al. 2015. Set env.id.
env: {id: ALE/Breakout-v5}
network: {name: nature, dueling: false}
agent: {n_step: 1, double: false, loss: huber, clip_rewards: true, terminal_on_life_loss: true}
exploration: {end: 0.1, env_steps: 1e6}
actors: {count: 1, envs_per_actor: 8}
replay: {capacity: 1e6, min_size: 50_000, samples_per_insert: 8, priority_exponent: 0}
learner:
  batch_size: 32
  optimizer: rmsprop
  learning_rate: 2.5e-4
  optimizer_epsilon: 9.765625e-6  # the paper's 0.01, for a loss averaged over 32 samples instead of summed
  max_grad_norm: null
  target_every: 2500
stop: {env_steps: 5e7}
checkpoint: {every_s: 120, replay_every_s: 1800}
