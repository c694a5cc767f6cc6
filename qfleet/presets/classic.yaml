# Small tasks with vector or discrete observations. Set env.id.
env: {id: CartPole-v1}
learner: {final_learning_rate: 1e-4}
