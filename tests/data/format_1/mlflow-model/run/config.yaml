env:
  id: Pendulum-v1
  kwargs: {}
  wrappers: []
  max_episode_steps: 10
  workers: 0
  timeout: 60.0
  compiled: true
parameters:
  m:
    range:
    - 0.5
    - 2.0
    space: linear
    relative: false
    nominal: 1.0
    check: true
  g:
    range:
    - 3.0
    - 20.0
    space: log
    relative: false
    nominal: 10.0
    check: true
  l:
    start:
      mean: 1.0
      std: 0.05
    target:
      mean: 1.2
      std: 0.2
    bounds:
    - 0.5
    - 2.0
    space: linear
    relative: false
    nominal: 1.0
    check: true
correlations:
  start: []
  target:
  - - m
    - l
    - 0.5
out_of_bounds: clip
observation:
  parameters: critic
  history: 2
curriculum:
  kind: spdr
  discount: 1.0
  particles: fresh
  episodes: 24
  performance_bound: -300.0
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
  kind: ppo
  envs: 4
  rollout_steps: 100
  epochs: 2
  minibatch: 128
  learning_rate: 0.01
  learning_rate_schedule: linear
  clip: 0.2
  clip_schedule: constant
  gamma: 0.99
  gae_lambda: 0.95
  value_weight: 0.5
  entropy_weight: 0.0
  max_gradient_norm: 0.5
  target_kl: null
  normalise_observations: true
  normalise_rewards: true
  hidden:
  - 8
  activation: tanh
  initial_log_std: 0.0
  network: null
  device: cpu
  compiled: true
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
