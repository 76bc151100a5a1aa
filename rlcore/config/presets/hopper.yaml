# Hop with unknown masses, ground friction and motors. Needs the mujoco extra.
env:
  id: Hopper-v5
parameters:
  mass: {path: body.*.mass, relative: true, range: [0.7, 1.3]}
  friction: {range: [0.8, 2.5]}
  gear: {path: actuator.*.gear, relative: true, range: [0.8, 1.2]}
ranges: gaussian # a Gaussian target, which SPDR can reach exactly
curriculum: {kind: spdr, performance_bound: 1000, kl_step: 1.0, particles: training, target_from: null}
learner:
  kind: ppo
  envs: 8
  learning_rate: 5e-4
  initial_log_std: -0.5
  activation: tanh
  epochs: 10
  minibatch: 128
  gamma: 0.99
  entropy_weight: 0
  saturation_weight: 0
observation: {parameters: hidden}
carry_episodes: false
evaluation: {keep: last, every: 5, episodes: 50, interim_episodes: 8}
iterations: 40
steps_per_iteration: 24000
