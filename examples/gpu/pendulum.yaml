# 4,096 pendulums that stay on one GPU.
env: {id: Pendulum-v1, backend: torch}
parameters:
  m: {range: [0.5, 1.5]}
  l: {range: [0.6, 1.4]}
learner:
  device: cuda
  envs: 4096
  rollout_steps: 204800
  minibatch: 20480
  activation: tanh
evaluation: {every: 2}
steps_per_iteration: 3276800
max_steps: 16384000
