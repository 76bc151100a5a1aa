"""MuJoCo robots whose tasks are written on batched arrays, so that they run on `mujoco.batch`. Needs MuJoCo."""
