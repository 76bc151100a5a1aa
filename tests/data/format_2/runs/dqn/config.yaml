env:
  id: rlcore/HomeWorld-v0
  kwargs: {}
  wrappers: []
  backend: auto
  threads: null
  device: null
  dt: null
  delay_padding: first
  max_episode_steps: null
  workers: 0
  timeout: 60.0
  compiled: true
  success: null
  unchecked_wrappers: false
parameters:
  mislead:
    range:
    - 0.0
    - 1.0
    integer: false
    space: linear
    relative: false
    each: false
    nominal: 1.0
    check: true
correlations:
  start: []
  target: []
target: null
failures: null
ranges: uniform
out_of_bounds: clip
observation:
  parameters: hidden
  history: 0
curriculum:
  kind: auto
  discount: 1.0
  worst_share: 0.4
  easing_share: 0.7
learner:
  kind: dqn
  envs: 2
  encoder: auto
  embedding: 4
  pretrained_embeddings: null
  width: 4
  hidden:
  - 100
  - 100
  max_tokens: 14
  vocabulary: 40
  unknown_words: drop
  history: 2
  history_spacing: 1
  history_kind: linear
  epsilon: 1.0
  final_epsilon: 0.2
  epsilon_steps: 50000
  evaluation_epsilon: 0.05
  learning_rate: 0.001
  final_learning_rate: null
  learning_rate_steps: 1000000
  gamma: 0.99
  minibatch: 8
  update_period: 4
  replays: 1
  learn_start: 40
  memory: 60
  priority: 0.25
  keep_non_terminal: 1.0
  target_period: 1000
  error_clip: 1.0
  reward_limits: null
  rescale_rewards: false
  l2: 0.0
  validation_size: 4
  best_episodes: 2
  best: keep
  device: cpu
reward: null
evaluation:
  episodes: 8
  keep: best
  interim_episodes: 2
  every: 1
  greedy: true
  discount: 1.0
  maps: true
metrics: null
own_files: []
iterations: 2
steps_per_iteration: 200
max_steps: null
carry_episodes: true
attempts: 3
seed: 0
warm_start: null
threads: 1
import_from: null
name: run
