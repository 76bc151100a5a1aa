# `rlcore init quadruped.xml` wrote this config, and its ranges were then widened. docs/robots.md explains it.
env: quadruped_task:Task
parameters:
  body.trunk.added_mass: {range: [0, 5]} # kg
  body.trunk.push: {range: [0, 60]} # N, for 0.2 s in every 2 s
  friction: {range: [0.3, 1.2]}
  actuator.*.kp: {range: [0.7, 1.3], relative: true}
  action_delay: {range: [0, 0.04], unit: seconds}
observation: {history: 2}
max_steps: 4000000
