# CartPole with an unknown pole, learned by zero-order backpropagation.
env:
  id: CartPole-v1
parameters:
  length: {range: [0.25, 1.0]}
  masspole: {range: [0.05, 0.5]}
ranges: gaussian # a Gaussian target, which SPDR can reach exactly
curriculum: {kind: spdr, performance_bound: 350, kl_step: 1.0, episodes: 32, target_from: null}
learner:
  kind: zero-order
  returns: sum # every step pays 1, so the average would say nothing
  antithetic: true
  delta: 0.01
  envs: 32
  episodes_per_update: 32
  hidden: [32]
  embedding: 32
  learning_rate: 5e-4
  learning_rate_schedule: linear
evaluation: {keep: last}
iterations: 20
steps_per_iteration: 40000
