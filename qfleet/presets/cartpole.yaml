# CartPole, until it is solved.
env: {id: CartPole-v1}
agent: {n_step: 5}
eval: {episodes: 8, confirm_episodes: 104, cpu_share: 0.3}
stop: {env_steps: 2e6, eval_return: 495}
