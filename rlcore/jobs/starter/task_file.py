"""Generates the source of a starter task, a `Robot` subclass, for an MJCF or URDF model."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from jinja2 import Template

from rlcore.envs.physics.mjcf import actuators, bodies
from rlcore.envs.robots.robot import edited_spec
from rlcore.errors import InputError
from rlcore.jobs.starter.edits import Edits, compiling

CONTROL_SECONDS = 0.02


def starter_task(xml: Path, reference: str, control_seconds: float | None = None, edits: Edits | None = None) -> str:
    """Return the source of a Python module with a starter task for the model in the file `xml`, after `edits`.

    A robot with a free base learns to follow a commanded velocity, and any other learns to reach joint positions.
    `reference` is the path by which the module finds the file, and `control_seconds` is the control period.
    """
    edits = edits or Edits()
    with compiling(xml):
        spec = edited_spec(xml, edits.free_base, edits.servo_gains)
        model = spec.compile()
    if not model.nu:
        raise InputError(f"{xml} has no actuators, so a policy would have nothing to do. Add an <actuator> section.")
    driven = [actuators.driven_joint(model, index) for index in range(actuators.count(model))]
    joints = sorted({joint for joint in driven if joint is not None and model.jnt_type[joint] in bodies.ONE_AXIS})
    joints = joints or [joint for joint in range(model.njnt) if model.jnt_type[joint] in bodies.ONE_AXIS]
    trees = model.body_rootid[model.jnt_bodyid]
    free = [j for j in range(model.njnt) if model.jnt_type[j] == int(mujoco.mjtJoint.mjJNT_FREE)]
    base = next((joint for joint in free if not joints or trees[joint] == trees[joints[0]]), None)
    if base is None and not joints:
        raise InputError(f"{xml} has no hinge, slide or free joint to set a task for. Write a Robot class for it.")
    has_floor = (model.geom_contype | model.geom_conaffinity)[model.body_weldid[model.geom_bodyid] == 0].any()
    template = files("rlcore.jobs.starter") / "templates" / ("reach.py.jinja" if base is None else "follow.py.jinja")
    return Template(template.read_text(), keep_trailing_newline=True, trim_blocks=True).render(
        xml=_literal(reference),
        substeps=max(round((control_seconds or CONTROL_SECONDS) / model.opt.timestep), 1),
        joints=_literal([model.joint(joint).name or joint for joint in joints]),
        base=None if base is None else _literal(model.joint(base).name or base),
        has_floor=has_floor,
        free_base=edits.free_base,
        servo_gains=edits.servo_gains,
        **({} if base is None else _first_pose(spec, base, has_floor)),
    )


def _first_pose(spec: mujoco.MjSpec, base: int, has_floor: bool) -> dict[str, Any]:
    """Return the template's variables that describe the robot's initial pose.

    `drop` is the gap to the floor in metres, for a robot that starts well above it. `lift` is how far to raise a robot
    that starts within the floor that the task adds, as one from a URDF does. `level` is the base's rotation, for a
    model whose base does not have z upward, as is common in CAD exports. Each is None otherwise.
    """
    if not has_floor:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 0.1])
    data = mujoco.MjData(model := spec.compile())
    mujoco.mj_resetDataKeyframe(model, data, 0 if model.nkey else -1)
    mujoco.mj_kinematics(model, data)
    body, solid = model.jnt_bodyid[base], (model.geom_contype | model.geom_conaffinity) > 0
    own = np.flatnonzero(solid & (model.body_rootid[model.geom_bodyid] == body))
    floors = np.flatnonzero(solid & (model.body_weldid[model.geom_bodyid] == 0))
    height, axes = data.xpos[body, 2], data.xmat[body].reshape(3, 3)
    gap = min((mujoco.mj_geomDistance(model, data, x, y, height, None) for x in own for y in floors), default=0)
    sunk = (
        -min((mujoco.mj_geomDistance(model, data, x, floors[0], 0, None) for x in own), default=0)
        if not has_floor
        else 0
    )
    return {
        "lift": round(sunk, 3) if sunk > 0.01 and model.joint(base).name and not model.nkey else None,
        "drop": round(gap, 3) if 0.2 * height < gap < height else None,
        "level": _literal((axes.T.round(4) + 0).tolist()) if axes[2, 2] < 0.9 else None,
    }


def _literal(value: object) -> str:
    """Return a string, a number or a list of them as Python source. For these types, JSON is valid Python."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) < 100 else json.dumps(value, ensure_ascii=False, indent=4)
