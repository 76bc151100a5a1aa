env:
  id: drone:Drone # drone.py lies beside this file
  max_episode_steps: 100
parameters:
  mass: {range: [0.6, 1.6]}
  motor.thrust: {range: [0.85, 1.15], relative: true}
  drag: {range: [0.0, 1.0], setter: "drone:set_drag", nominal: 0.3}
  action_delay: {range: [0, 2]}
observation: {history: 3, parameters: critic}
curriculum: {kind: spdr, performance_bound: 60, kl_step: 1.0, particles: training}
learner: {kind: ppo, learning_rate: 2e-3, gamma: 0.95, epochs: 5}
iterations: 20
steps_per_iteration: 12000
