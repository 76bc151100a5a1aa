"""Randomizes named elements of a MuJoCo model, in one environment or a whole batch.

It needs the `mujoco` extra.

`catalogue.py` resolves a path such as `body.torso.mass` to quantities (`quantity.py`), and `editor.py` writes parameter
values into the model arrays that hold them.
"""
