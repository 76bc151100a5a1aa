env:
  id: Pendulum-v1
  kwargs: {}
  wrappers: []
  backend: auto
  threads: null
  device: null
  dt: null
  delay_padding: first
  max_episode_steps: 12
  workers: 0
  timeout: 60.0
  compiled: true
  success: null
  unchecked_wrappers: false
parameters:
  m:
    range:
    - 0.5
    - 2.0
    integer: false
    space: linear
    relative: false
    each: false
    nominal: 1.0
    check: true
  g:
    range:
    - 3.0
    - 20.0
    integer: false
    space: log
    relative: false
    each: false
    nominal: 10.0
    check: true
correlations:
  start: []
  target: []
target: null
failures: null
ranges: uniform
out_of_bounds: clip
observation:
  parameters: critic
  history: 0
curriculum:
  kind: auto
  discount: 1.0
  worst_share: 0.14900816910213674
  easing_share: 0.7
learner:
  kind: ppo
  envs: 4
  rollout_steps: 100
  epochs: 2
  minibatch: 256
  learning_rate: 0.01
  learning_rate_schedule: linear
  clip: 0.2
  clip_schedule: constant
  gamma: 0.95
  gae_lambda: 0.95
  value_weight: 0.5
  entropy_weight: 0.01
  entropy_schedule: linear
  saturation_weight: 0.03
  max_gradient_norm: 0.5
  target_kl: null
  normalise_observations: true
  normalise_rewards: true
  normalise_epsilon: 0.0
  history_differences: true
  hidden:
  - 8
  activation: relu
  initial_log_std: -0.5
  memory: null
  memory_size: 64
  memory_steps: 64
  encoder: flat
  network: null
  device: cpu
  compiled: true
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
iterations: 100000
steps_per_iteration: 200
max_steps: 400
carry_episodes: true
attempts: 3
seed: 1
warm_start: null
threads: 1
import_from: null
name: study
