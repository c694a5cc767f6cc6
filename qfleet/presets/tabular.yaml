# Q-learning with a table, for Discrete observations. Set env.id.
env: {id: FrozenLake-v1}
network: {name: table}
agent: {n_step: 1, double: false}
exploration: {end: 0.2, env_steps: 50_000}
replay: {capacity: 300_000, min_size: 1000, priority_exponent: 0}
learner: {learning_rate: 0.05, final_learning_rate: 2e-4, decay_steps: 12_000, target_every: 10, max_grad_norm: null}
stop: {env_steps: 250_000}
