# Atari Pong without sticky actions, to a score of 18, on a CPU.
env: {id: PongNoFrameskip-v4}
network: {name: compact, head: categorical, atoms: 21, value_range: [-1.5, 1.5]}
agent: {gamma: 0.97, n_step: 8, double: false, clip_rewards: true}
exploration: {end: 0.01, env_steps: 30_000}
actors: {count: 1, envs_per_actor: 32}
replay: {capacity: 200_000, min_size: 6000, samples_per_insert: 4, first_priority: 1.7}
learner:
  batch_size: 128
  learning_rate: 1e-3
  final_learning_rate: 4e-4
  decay_steps: 10_000
  optimizer_epsilon: 5e-6
  target_every: 100
  publish_every: 2
eval:
  episodes: 1
  confirm_episodes: 20
  cpu_share: 0.25
  max_episode_steps: 4500  # five minutes of play; a rally can last for ever
  average_steps: 256
stop: {env_steps: 2e6, eval_return: 18}
