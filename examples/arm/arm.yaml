# Try it with `rlcore check FILE`, then run it with `rlcore train FILE`.
env:
  id: "arm_task:Task"
  success: "last"

# The policy is trained to work everywhere within these ranges.
# They are guesses: set them to what your real system may have.
parameters:
  "geom.cube.size": {range: [0.7, 1.3], relative: true} # the object's size
  body.cube.mass: {range: [0.5, 2], relative: true}
  friction: {range: [0.6, 1.2], relative: true}
  actuator.*.kp: {range: [0.8, 1.2], relative: true}
  action_delay: {range: [0, 0.04], unit: seconds}
  tracker_noise: {path: sensor_noise, channels: [hand_to_object, object_to_goal], range: [0, 0.002]} # in m

observation: {history: 1} # lets the policy infer the physics from its last step
# PPO's settings for a robot with many noisy sensors and a reward in every step.
learner:
  hidden: [256, 128]
  envs: 256
  rollout_steps: 5120
  minibatch: 1024
  epochs: 3
  learning_rate: 0.001
  adaptive_kl: 0.03
  gamma: 0.98
  gae_lambda: 0.9
  entropy_weight: 0.003
  initial_log_std: -1.7
  input_gain: 0.5
  weight_decay: 0.03
  history_differences: false # differences would amplify the noise
evaluation: {every: 5, maps: false} # `rlcore evaluate` draws the maps
steps_per_iteration: 102400
max_steps: 16000000 # the budget
