# Steer a point mass through a narrow, off-centre gate: the benchmark of Klink et al. (2021).
env:
  id: rlcore/PointMassGate-v0
parameters:
  gate_position:
    start: {mean: 0, std: 2}
    target: {mean: 2.5, std: 0.004}
    bounds: [-4, 4]
  gate_width:
    start: {mean: 4.25, std: 1.875}
    target: {mean: 0.5, std: 0.00375}
    bounds: [0.5, 8]
  friction:
    start: {mean: 2, std: 1}
    target: {mean: 0, std: 0.002}
    bounds: [0, 4]
curriculum:
  kind: spdr
  performance_bound: 6.5 # high enough that the policy must learn to steer before the gate narrows
  kl_step: 0.3
  discount: 0.95
  particles: both
  episodes: 24
  std_floor: {gate_position: 0.2, gate_width: 0.1875, friction: 0.1}
  kl_threshold: 8000
  target_from: null # the paper never leaves its Gaussian
learner:
  kind: ppo
  envs: 32
  rollout_steps: 3072
  epochs: 4
  minibatch: 128
  learning_rate: 1.5e-3
  target_kl: 0.06
  gamma: 0.98
  initial_log_std: -0.3
  entropy_weight: 0.008 # less lets some seeds stall; twice as much leaves the policy noisy
  activation: tanh
  saturation_weight: 0
  entropy_schedule: constant
observation: {parameters: hidden}
carry_episodes: false
evaluation: {keep: last, greedy: false, discount: 0.95, episodes: 200} # as the paper scores it
iterations: 100
steps_per_iteration: 9216
max_steps: 819200
