preset: classic                   # The preset that supplies whatever is not set here.
seed: 0                           # Every random stream of the run derives from this.
env:
  id: CartPole-v1                 # A Gymnasium id, module:Id, or file.py:Class (relative to the config file).
  kwargs: {}                      # Arguments for the env's constructor.
  wrappers: [{name: FrameStackObservation, kwargs: {stack_size: 8}}]
  log_info: []                    # Keys of the step's info whose numbers are averaged into the metrics.
  files: []                       # Data files beside your env's file to ship to a cluster with it, as glob patterns.
network:
  name: mlp                       # table, linear, mlp, nature, compact, impala, or file.py:Class.
  dueling: true                   # Split the head into a state value and advantages.
  hidden: [8]
  layer_norm: true                # Normalise the mlp's layers.
  head: scalar                    # Learn each return's mean, or its distribution: categorical is C51 and quantile is IQN.
  noisy: false                    # Explore by learned noise in the head's layers, on top of epsilon. Evaluation has no noise.
  memory: 0                       # Width of an LSTM before the head, for partly observed tasks. 0 is none. With one, a sample is a sequence.
  value_rescaling: false          # Learn roughly the square root of values, in place of clipping rewards.
  precision: auto                 # auto uses bfloat16 for image networks where the hardware has it. The last layer is always float32.
agent:
  gamma: 0.99                     # Discount per env step.
  n_step: 3                       # Rewards summed before bootstrapping.
  double: true                    # Double Q: the online network chooses the next action and the target network scores it.
  loss: squared                   # Loss on the TD error.
  munchausen: false               # Soft targets that add the scaled log-policy to the reward.
  clip_rewards: false             # Learn from rewards clipped to [-1, 1]. Reported returns stay raw.
  terminal_on_life_loss: false    # Atari: do not bootstrap across a lost life. The game itself goes on.
exploration:
  kind: schedule                  # schedule lowers one epsilon over time; ladder gives each env its own, as in Ape-X.
  start: 1.0                      # Epsilon at the first env step.
  end: 0.02                       # Epsilon once the schedule has run out.
  env_steps: 50000                # Length of the schedule.
actors:
  count: 1                        # Actor processes. Can be edited in RUN/config.yaml while the run is live. 0 learns offline from demos.
  envs_per_actor: 4               # Envs that each actor steps together.
replay:
  capacity: 200000                # Env steps held, over all shards.
  shards: 1                       # Replay processes.
  min_size: 64                    # Env steps held before learning starts. Actions are random until then.
  samples_per_insert: 8.0         # Samples trained on per env step; whichever side is ahead waits. null lets both run free.
  priority_exponent: 0.5          # Items are drawn in proportion to priority ** this. 0 is uniform.
  importance_exponent: 0.5        # How fully importance weights undo the bias of prioritized sampling.
  first_priority: 0.0             # The least priority that a new item gets. Set above most TD errors, it has every item trained on soon.
  tls: false                      # Encrypt replay traffic, with a certificate made for the run.
learner:
  batch_size: 32                  # Samples per update.
  learning_rate: 0.001            # The optimizer's step size.
  final_learning_rate: 2e-05      # If set, the learning rate moves linearly to this over decay_steps.
  decay_steps: 30000              # Learner steps over which the learning rate decays.
  optimizer: adam                 # rmsprop is the centered kind, with decay 0.95.
  optimizer_epsilon: 1e-05        # Added to the optimizer's denominator.
  max_grad_norm: 10.0             # Gradients are scaled down to this norm.
  target_every: 50                # Learner steps between copies to the target network.
  publish_every: 8                # Learner steps between versions of the weights. Under a replay ratio, actors ask for each version.
  device: auto                    # auto, cpu, cuda or cuda:N.
  threads: auto                   # CPU threads for the update.
eval:
  episodes: 2                     # Greedy episodes per evaluation. 0 turns the evaluator off.
  confirm_episodes: 50            # Fresh episodes that must also reach stop.eval_return before the run stops.
  cpu_share: 0.15                 # The share of one core that evaluation may use.
  max_episode_steps: 27000        # An episode that lasts longer is cut and scored as it stands.
stop:
  env_steps: 200                  # The run ends at whichever of these comes first.
  learner_steps: null             # Updates.
  seconds: null                   # Wall time, summed over resumes.
  eval_return: null               # Mean greedy return. The weights that reach it become the run's policy.
demos:
  path: null                      # Someone else's experience: a .npz file or a Minari dataset's folder (relative to the config file).
  fraction: 0.25                  # The share of each batch that comes from it, once actors run.
  pretrain_steps: 0               # Updates on demonstrations alone, before actors take a step.
checkpoint:
  every_s: 30.0                   # Seconds between checkpoints of the learner and the counters.
  replay: true                    # Also keep a snapshot of replay, for resume and for replacing a shard.
  replay_every_s: 300.0           # Seconds between replay snapshots. One is also taken when the run ends.
supervisor:
  hang_timeout_s: 15.0            # A role silent or stuck for this long (and ten times its longest step) is replaced.
  start_timeout_s: 300.0          # How long a role may take to start, and how long the run waits for a place for one that it needs.
  max_failures: 5                 # A role that dies this many times in a row without getting work done fails the run.
monitoring:
  dashboard: false                # Serve the web page and the Prometheus endpoint while the run is live.
  host: 127.0.0.1                 # The address they listen on. They are read-only, and have no login.
  port: 0                         # 0 takes any free port.
  tensorboard: false              # Write TensorBoard event files.
