# A text game for the LSTM-DQN, whose misleading sentences and vague descriptions grow more frequent.
env:
  id: rlcore/HomeWorld-v0
parameters:
  mislead:
    start: {mean: 0.3, std: 0.2}
    target: {mean: 1, std: 0.001}
    bounds: [0, 1]
  vagueness:
    start: {mean: 0.4, std: 0.2}
    target: {mean: 0.6667, std: 0.001}
    bounds: [0, 1]
curriculum: {kind: spdr, performance_bound: 0.5, kl_step: 4, episodes: 100, target_from: null}
learner:
  kind: dqn
  encoder: lstm
  vocabulary: 128
  max_tokens: 20
  gamma: 0.5
  learning_rate: 3e-3
  final_learning_rate: 2e-4
  learning_rate_steps: 60000
  epsilon_steps: 20000
  memory: 30000
  reward_limits: [-1, 10]
evaluation: {keep: last, episodes: 1000, interim_episodes: 64}
iterations: 40
steps_per_iteration: 3000
max_steps: 80000
