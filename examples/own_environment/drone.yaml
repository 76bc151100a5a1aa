env:
  id: drone:Drone # drone.py lies beside this file
  max_episode_steps: 100
parameters:
  mass: {range: [0.6, 1.6]}
  motor.thrust: {range: [0.85, 1.15], relative: true}
  drag: {range: [0.0, 1.0], setter: "drone:set_drag", nominal: 0.3}
  action_delay: {range: [0, 2], integer: true}
observation: {history: 3}
max_steps: 240000
