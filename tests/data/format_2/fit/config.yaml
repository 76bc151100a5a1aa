env:
  id: arm_on_a_stand_fitted_task:Task
parameters:
  joint.elbow.damping:
    bounds:
    - 0.05
    - 1.0
name: fit
target:
  samples: samples.csv
