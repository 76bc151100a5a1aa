# Try it with `rlcore check FILE`, then run it with `rlcore train FILE`.
env:
  id: "quadruped_task:Task"
  success: "last"

# The policy is trained to work everywhere within these ranges.
# They are guesses from the robot's size and mass: set them to what your real robot may have.
parameters:
  body.trunk.added_mass: {range: [-0.55, 5.5]} # a payload, in kg
  body.trunk.push: {range: [0, 350], duration: 0.04, period: 3} # kicks, in N and s
  friction: {range: [0.25, 1.25]}
  actuator.*.kp: {range: [0.7, 1.3], relative: true}
  actuator.*.strength: {range: [0.8, 1.05]} # a multiple of each motor's force
  action_delay: {range: [0, 0.04], unit: seconds}
  # Each noise is a standard deviation, in its sensor's units.
  gyro_noise: {path: sensor_noise, channels: gyro, range: [0.05, 0.15], bounds: [0, 0.15]}
  gravity_noise: {path: sensor_noise, channels: gravity, range: [0.01, 0.04], bounds: [0, 0.04]}
  angle_noise: {path: sensor_noise, channels: joint_position, range: [0.002, 0.01], bounds: [0, 0.01]}
  speed_noise: {path: sensor_noise, channels: joint_velocity, range: [0.4, 1.1], bounds: [0, 1.1]}
  imu_delay: {path: observation_delay, channels: [gyro, gravity], range: [0, 0.004], unit: seconds}
  encoder_delay: {path: observation_delay, channels: [joint_position, joint_velocity], range: [0, 0.002], unit: seconds}
  # This multiplies the task's negative weights. Its wider bounds let the curriculum begin gently.
  penalties: {range: [0.95, 1.05], bounds: [0, 1.05], start: {range: [0.1, 0.5]}}
  # body.trunk.com_shift.x: {range: [-0.03, 0.03]} # in m
  # body.*.mass: {range: [0.9, 1.1], relative: true, each: true}
  # joint.*.offset: {range: [-0.02, 0.02], each: true} # calibration errors, in rad
  # terrain.slope: {range: [0, 0.3]} # in rad
  # terrain.roughness: {range: [0, 0.043]} # in m
  # terrain.step_height: {range: [0, 0.1]} # in m

# The physics begin nominal, and widen as fast as the policy keeps up.
curriculum: {kind: spdr, start: nominal, kl_step: 4.0, target_from: 0.5}
observation: {history: 2} # lets the policy infer its velocity and the physics from its last steps
# PPO's settings for a robot with many noisy sensors and a reward in every step.
learner:
  hidden: [256, 128]
  envs: 256
  rollout_steps: 12800
  minibatch: 2560
  epochs: 3
  optimiser: muon
  learning_rate: 0.001
  adaptive_kl: 0.03
  estimates: [critic.base_velocity, critic.base_height] # the policy learns to infer these, which no sensor gives
  gamma: 0.97
  gae_lambda: 0.75
  entropy_weight: 0.006
  initial_log_std: -1.7
  input_gain: 0.5
  weight_decay: 0.1
  history_differences: false # differences would amplify the noise
  normalise_epsilon: 0.04 # so would scaling up a reading that hardly varies
evaluation: {every: 5, maps: false} # `rlcore evaluate` draws the maps
steps_per_iteration: 102400
max_steps: 8000000 # the budget
