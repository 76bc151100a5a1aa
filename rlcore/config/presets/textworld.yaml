# Generated TextWorld games for the LSTM-DQN, of three to five rooms and commands. Needs the textworld extra.
env:
  id: rlcore/TextWorld-v0
parameters:
  difficulty: {target: {range: [1, 3]}, bounds: [0, 3], integer: true}  # random play wins most games of level 0
learner:
  kind: dqn
  encoder: lstm
  embedding: 32
  width: 64
  vocabulary: 1000
  max_tokens: 160
  gamma: 0.5
  minibatch: 32
  learning_rate: 2e-3
  final_learning_rate: 2e-4
  learning_rate_steps: 20000
  epsilon_steps: 8000
  target_period: 200
  memory: 10000
  best_episodes: 0
evaluation: {episodes: 400, interim_episodes: 64, maps: false}
steps_per_iteration: 2000
max_steps: 24000
