env:
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  backend: auto
  threads: null
  device: null
  dt: null
  delay_padding: first
  max_episode_steps: 20
  workers: 0
  timeout: 60.0
  compiled: true
  success: null
  unchecked_wrappers: false
parameters:
  length:
    range:
    - 0.25
    - 1.0
    integer: false
    space: linear
    relative: false
    each: false
    nominal: 0.5
    check: true
  action_delay:
    range:
    - 0.0
    - 2.0
    integer: false
    space: linear
    relative: false
    each: false
    nominal: 0.0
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
  kind: reinforce
  envs: 16
  optimiser: adam
  learning_rate: 0.01
  learning_rate_schedule: constant
  hidden:
  - 8
  activation: tanh
  device: cpu
  gamma: 0.99
  episodes_per_update: 4
  episodes: null
  step_cap: null
  mode: batch
  baseline: none
  constant: 0.0
  eps: 1e-08
  normalise: false
  dropout: 0.0
  initial_log_std: 0.0
  network: null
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
