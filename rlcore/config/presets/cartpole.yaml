# Balance a pole whose length, mass and motor are unknown, with discrete pushes.
env:
  id: CartPole-v1
parameters:
  length: {range: [0.1, 2.0]}
  masspole: {range: [0.05, 1.0]}
  force_mag: {range: [5, 15]}
ranges: gaussian # a Gaussian target, which SPDR can reach exactly
curriculum: {kind: spdr, performance_bound: 400, kl_step: 0.5, episodes: 32, particles: both, target_from: null}
learner:
  kind: ppo
  epochs: 4
  learning_rate: 1e-3
  minibatch: 128
  entropy_weight: 0
observation: {parameters: hidden}
carry_episodes: false
evaluation: {keep: last}
iterations: 25
steps_per_iteration: 16000
