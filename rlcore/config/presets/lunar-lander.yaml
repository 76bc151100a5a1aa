# Land with unknown gravity, engine power and weight. Needs the box2d extra.
env:
  id: LunarLander-v3
parameters:
  gravity: {range: [-11.9, -6]}
  main_engine_power: {range: [11, 18]}
  density: {range: [3.5, 6]}
ranges: gaussian # a Gaussian target, which SPDR can reach exactly
curriculum: {kind: spdr, performance_bound: 150, kl_step: 1.0, particles: training, target_from: null}
learner:
  kind: ppo
  envs: 8
  learning_rate: 1e-3
  gamma: 0.995
  gae_lambda: 0.97
  entropy_weight: 0.005
  epochs: 10
  minibatch: 128
  entropy_schedule: constant
observation: {parameters: hidden}
carry_episodes: false
evaluation: {keep: last, every: 4}
iterations: 20
steps_per_iteration: 24000
