env: {id: rig:Pendulum, max_episode_steps: 160}
parameters:                    # what to fit, and where to look
  inertia: {range: [0.05, 0.5]}
  moment: {range: [0.1, 0.8]}
  damping: {range: [0, 0.3]}
  action_delay: {range: [0, 4]}
logs:
  time: time                   # column names
  state: [position, velocity]  # in the order of env.state
  actions: [torque]
  horizon: 0.25                # seconds replayed from each start
observation: {history: 2}
max_steps: 400000
