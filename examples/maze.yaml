env:
  id: maze.py:Maze
agent: {n_step: 1}  # one-step targets hold no random moves, so the values in the picture are the greedy policy's
stop: {env_steps: 30_000}
