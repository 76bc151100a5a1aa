# CartPole with an unknown pole, learned by REINFORCE.
env:
  id: CartPole-v1
parameters:
  length: {range: [0.25, 1.0]}
  masspole: {range: [0.05, 0.5]}
ranges: gaussian # a Gaussian target, which SPDR can reach exactly
curriculum: {kind: spdr, performance_bound: 350, kl_step: 1.0, episodes: 32, target_from: null}
learner:
  kind: reinforce
  hidden: [128]
  activation: relu
  gamma: 0.99
  baseline: standardise
  episodes_per_update: 16
  learning_rate: 0.01
  learning_rate_schedule: linear
evaluation: {keep: last}
iterations: 30
steps_per_iteration: 40000
