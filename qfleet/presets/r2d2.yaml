# R2D2 (Kapturowski et al. 2019): a recurrent agent for a GPU and many actors. Set env.id.
env: {id: ALE/Breakout-v5}
network: {name: nature, memory: 512, value_rescaling: true}
agent: {gamma: 0.997, n_step: 5, sequence_length: 80, burn_in: 40}
exploration: {kind: ladder}
replay: {capacity: 4e6, min_size: 50_000, samples_per_insert: 0.05, priority_exponent: 0.9, importance_exponent: 0.6}
learner: {batch_size: 64, learning_rate: 1e-4, optimizer_epsilon: 1e-3, max_grad_norm: 40, target_every: 2500}
eval: {cpu_share: 0.3}
stop: {env_steps: 2.5e8}
checkpoint: {every_s: 120, replay_every_s: 1800}
