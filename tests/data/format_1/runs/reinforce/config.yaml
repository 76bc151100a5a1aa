env:
  id: CartPole-v1
  kwargs: {}
  wrappers: []
  max_episode_steps: 20
  workers: 0
  timeout: 60.0
  compiled: true
parameters:
  length:
    range:
    - 0.25
    - 1.0
    space: linear
    relative: false
    nominal: 0.5
    check: true
  action_delay:
    range:
    - 0.0
    - 2.0
    space: linear
    relative: false
    nominal: 0.0
    check: true
correlations:
  start: []
  target: []
out_of_bounds: clip
observation:
  parameters: hidden
  history: 0
curriculum:
  kind: spdr
  discount: 1.0
  particles: fresh
  episodes: 24
  performance_bound: 5.0
  retry_below: null
  success_rate: null
  success: return
  kl_step: 0.2
  below_bound: hold
  min_effective_samples: 10.0
  estimator: normalised
  solver: trust-constr
  optimize_mean: true
  optimize_cov: true
  std_floor: {}
  kl_threshold: 0.1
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
  interim_episodes: 2
  every: 1
  greedy: true
  discount: 1.0
  maps: true
iterations: 2
steps_per_iteration: 200
max_steps: null
attempts: 3
seed: 0
warm_start: null
threads: 1
import_from: null
name: run
