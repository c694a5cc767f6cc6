# Small tasks with vector or discrete observations. Set env.id.
env: {id: CartPole-v1}
exploration: {end: 0.02, env_steps: 50_000}
learner: {final_learning_rate: 2e-5, decay_steps: 30_000}
stop: {env_steps: 500_000}
