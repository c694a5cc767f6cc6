# Ape-X (Horgan et al. 2018), for a GPU and many actors. Set env.id.
env: {id: ALE/Breakout-v5}
network: {name: nature}
agent: {clip_rewards: true}
exploration: {kind: ladder}
replay:
  capacity: 2e6
  min_size: 50_000
  samples_per_insert: null
  priority_exponent: 0.6
  importance_exponent: 0.4
learner:
  batch_size: 512
  optimizer: rmsprop
  learning_rate: 6.25e-5
  optimizer_epsilon: 1.5e-7
  max_grad_norm: 40
  target_every: 2500
eval: {cpu_share: 0.3}
stop: {env_steps: 2.5e8}
checkpoint: {every_s: 120, replay_every_s: 1800}
