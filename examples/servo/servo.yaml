# Fits a Dynamixel XL330 to the logs of Duclusaud, Passault, Padois and Ly's pendulum bench (Rhoban/bam), as they are:
#   rlcore fit examples/servo/servo.yaml FOLDER_OF_JSON_FILES
env: servo.xml

parameters:
  # Each log gives these three itself.
  firmware_gain: {path: actuator.*.kp, range: [0.5, 4], relative: true} # in hundreds
  body.weight.mass: {range: [0.05, 1.2]}
  body.weight.pos.z: {range: [0.05, 0.2]}

  # The simple model.
  actuator.servo.kp: {range: [0.05, 2]} # in N m/rad, at a firmware gain of 100
  actuator.servo.kv: {range: [0, 0.3]} # the back EMF, which stops with the motor
  actuator.servo.forcerange: {range: [0.2, 3]}
  joint.shaft.armature: {range: [0.0001, 0.02]}
  joint.shaft.damping: {range: [0, 0.05]}
  joint.shaft.frictionloss: {range: [0, 0.1]}
  joint.shaft.offset: {range: [-0.1, 0.1]}
  action_delay: {range: [0, 0.04], unit: seconds}

  # The fit keeps each of these effects only if it improves the predictions.
  actuator.servo.motor_friction: {range: [0, 0.8]}
  actuator.servo.load_friction: {range: [0, 0.8]}
  actuator.servo.torque_drop: {range: [0, 0.3]}
  actuator.servo.stribeck_friction: {range: [0, 0.1]}
  actuator.servo.stribeck_speed: {range: [0.02, 3]}
  actuator.servo.backlash: {range: [0, 0.05]}

logs:
  time: timestamp
  state: [position]
  actions: [goal_position]
  enabled: torque_enable
  values: {firmware_gain: kp, body.weight.mass: mass, body.weight.pos.z: length}
  units: {kp: 0.01}
