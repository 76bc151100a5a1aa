# Swing up a pendulum of unknown mass and length. Returns are negative. Also the speed benchmark.
env:
  id: Pendulum-v1
parameters:
  m: {range: [0.5, 1.5]}
  l: {range: [0.6, 1.4]}
ranges: gaussian # a Gaussian target, which SPDR can reach exactly
curriculum: {kind: spdr, performance_bound: -300, kl_step: 0.5, episodes: 32, particles: both, target_from: null}
learner:
  kind: ppo
  hidden: [64, 64]
  epochs: 4
  minibatch: 128
  envs: 32
  rollout_steps: 3200
  learning_rate: 2e-3
  gamma: 0.96
  initial_log_std: -0.5
  activation: tanh
  entropy_weight: 0
  saturation_weight: 0
observation: {parameters: hidden}
carry_episodes: false
evaluation: {keep: last}
iterations: 30
steps_per_iteration: 12800
