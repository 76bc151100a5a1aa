"""MuJoCo's interactive viewer, as a window that shows a simulation in real time."""

import copy
import threading
import time
import warnings
from collections.abc import Callable

import mujoco

from rlcore.errors import InputError


class Window:
    """A window on a simulation of `model`. It shows copies, so that nothing done in it changes an episode."""

    def __init__(self, model: mujoco.MjModel, on_key: Callable[[int], None] | None = None) -> None:
        """`on_key` gets the GLFW code of each key that is pressed. Raises `InputError` if there is no display."""
        from mujoco import viewer

        _require_display()
        model = copy.copy(model)
        self._shown, self._due = mujoco.MjData(model), time.monotonic()
        before = set(threading.enumerate())
        try:
            self._viewer = viewer.launch_passive(
                model, self._shown, key_callback=on_key, show_left_ui=False, show_right_ui=False
            )
        except RuntimeError as error:
            raise InputError(f"MuJoCo's viewer cannot open: {error}") from error
        self._threads = set(threading.enumerate()) - before
        if not (model.geom_group[model.body_weldid[model.geom_bodyid] > 0] < 3).any():
            self._viewer.opt.geomgroup[:] = 1  # a model without its meshes has only the hidden collision shapes
        if (model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE))[:1].any():  # follow a robot that walks off
            self._viewer.cam.type, self._viewer.cam.trackbodyid = (
                mujoco.mjtCamera.mjCAMERA_TRACKING,
                model.jnt_bodyid[0],
            )

    @property
    def is_open(self) -> bool:
        """Whether the user has not yet closed the window."""
        return bool(self._viewer.is_running())

    def show(self, data: mujoco.MjData, seconds: float) -> None:
        """Draw the state in `data`, and wait until `seconds` have passed since the last picture."""
        shown = self._shown
        with self._viewer.lock():
            for field in ("geom_size", "geom_pos", "body_pos", "geom_sameframe", "qpos0"):  # as randomized
                getattr(shown.model, field)[:] = getattr(data.model, field)
            for field in ("qpos", "qvel", "ctrl", "mocap_pos", "mocap_quat"):
                getattr(shown, field)[:] = getattr(data, field)
            mujoco.mj_forward(shown.model, shown)
        self._viewer.sync()
        self._due = max(self._due + seconds, time.monotonic())
        time.sleep(max(self._due - time.monotonic(), 0))

    def close(self) -> None:
        """Close the window."""
        self._viewer.close()
        for thread in self._threads:  # the process crashes if it exits while the viewer is still drawing
            thread.join(timeout=5)


def _require_display() -> None:
    """Refuse at once if no window can open, since the viewer would wait for one for ever."""
    import glfw

    with warnings.catch_warnings(action="ignore"):
        if not glfw.init():
            raise InputError(
                "There is no display on which to open a window. To watch a policy without one, record it with "
                "`rlcore evaluate RUN --video 1`."
            )
