# Small tasks that need memory. Set env.id.
env: {id: CartPole-v1}
network: {hidden: [64, 64], memory: 64}
agent: {n_step: 5, sequence_length: 32, burn_in: 8}
replay: {samples_per_insert: 0.5, priority_exponent: 0.9, importance_exponent: 0.6}
learner: {batch_size: 32, learning_rate: 2e-3, final_learning_rate: 2e-4, decay_steps: 15_000}
