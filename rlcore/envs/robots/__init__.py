"""Robots whose tasks are written on batched arrays, and so run on `mujoco.batch`. Needs the mujoco extra."""
