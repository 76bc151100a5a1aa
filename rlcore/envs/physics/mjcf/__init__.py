"""Named elements of a MuJoCo model as parameters, for one environment or a whole batch. Needs the mujoco extra."""
