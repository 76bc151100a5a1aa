"""Generates the source of a starter task, a `Robot` subclass, for an MJCF or URDF model."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FunctionLoader

from rlcore.envs.physics.mjcf import bodies
from rlcore.envs.robots.robot import edited_spec, servo_stiffnesses
from rlcore.envs.terms.anatomy import Anatomy
from rlcore.errors import InputError
from rlcore.jobs.starter.edits import Edits, compiling, rounded
from rlcore.jobs.starter.stance import LONG_TIMESTEP, allows_long_timestep, stance_of

CONTROL_SECONDS, EPISODE_SECONDS = 0.02, 8


def render(template: str, **variables: Any) -> str:
    """Return the text of a template in this package. Its filter `literal` writes a value as Python or YAML."""
    loader = FunctionLoader(lambda name: (files("rlcore.jobs.starter") / "templates" / f"{name}.jinja").read_text())
    templates = Environment(loader=loader, keep_trailing_newline=True, trim_blocks=True)
    templates.filters |= {"literal": _literal, "rounded": lambda value: f"{rounded(value):g}"}
    return templates.get_template(template).render(variables)


def starter_task(xml: Path, reference: str, control_seconds: float | None = None, edits: Edits | None = None) -> str:
    """Return the source of a Python module with a starter task for the model in the file `xml`, after `edits`.

    A robot with a free base learns to follow a joystick. A mounted one learns to push an object if the model has one,
    and else to reach joint positions. `reference` is the path by which the module finds the file, and
    `control_seconds` is the control period.
    """
    edits = edits or Edits()
    with compiling(xml):
        anatomy, needs_floor, pose = stance_of(edited_spec(xml, edits.free_base, edits.servo_gains))
    model = anatomy.model
    if not model.nu:
        raise InputError(f"{xml} has no actuators, so a policy would have nothing to do. Add an <actuator> section.")
    joints = anatomy.joints.tolist() or [x for x in range(model.njnt) if model.jnt_type[x] in bodies.ONE_AXIS]
    if anatomy.free_joint is None and not joints:
        raise InputError(f"{xml} has no hinge, slide or free joint to set a task for. Write a Robot class for it.")
    stiffnesses = servo_stiffnesses(model)
    speeds_up = anatomy.feet and len(stiffnesses) == len(joints) == model.nu and allows_long_timestep(anatomy)
    timestep = LONG_TIMESTEP if speeds_up else model.opt.timestep
    substeps = max(round((control_seconds or CONTROL_SECONDS) / timestep), 1)
    if anatomy.free_joint is not None:
        template, variables = "follow.py", _following(anatomy, stiffnesses)
    elif anatomy.objects and anatomy.hand is not None:
        template, variables = "push.py", _pushing(anatomy)
    else:
        template, variables = "reach.py", {"joints": [model.joint(joint).name or joint for joint in joints]}
    return render(
        template,
        xml=reference,
        substeps=substeps,
        episode_steps=round(EPISODE_SECONDS / (substeps * timestep)),
        needs_floor=needs_floor,
        pose=None if pose is None else (pose.round(4) + 0).tolist(),
        timestep=timestep if speeds_up else None,
        edits=edits,
        **variables,
    )


def top_speed(anatomy: Anatomy) -> float:
    """Return the fastest that a robot of this size is asked to walk, in m/s."""
    return min(0.67 * anatomy.speed, 1.2) * (0.7 if len(anatomy.feet) == 2 else 1)


def _following(anatomy: Anatomy, stiffnesses: np.ndarray) -> dict[str, Any]:
    """Return the commands' limits, the gait and the servos' reach, which scale as those of animals do with size."""
    # At the end of its reach, a servo pulls with the robot's weight on a lever as long as the robot is high.
    reach = anatomy.weight * anatomy.length / np.median(stiffnesses) if len(stiffnesses) else None
    gear = np.median(np.abs(anatomy.model.actuator_gear[:, 0]))  # a set point is the joint's position times this
    return {
        "speed": top_speed(anatomy),
        "has_joints": len(anatomy.joints),
        "feet": {anatomy.model.body(foot).name or foot: lead for foot, lead in _leads(anatomy).items()},
        "hertz": 0.47 * anatomy.speed / anatomy.length,
        "lift": min(0.17 * anatomy.length, 0.1),
        "reach": None if reach is None else np.clip(reach, 0.4, 1.2) * gear,
    }


def _leads(anatomy: Anatomy) -> dict[int, float]:
    """Return each foot's lead on the clock. Neighbours alternate, which is a walk, a trot or a tripod gait."""
    places = {foot: anatomy.place_of(anatomy.sole(foot)) for foot in anatomy.feet}
    leads = {}
    for foot, (forward, left, _) in places.items():
        ahead = sum(x > forward and (y > 0) == (left > 0) for x, y, _ in places.values())
        leads[foot] = float((ahead + int(left > 0)) % 2 / 2)
    return leads


def _pushing(anatomy: Anatomy) -> dict[str, Any]:
    """Return the object that lies nearest to the hand, and how far it and its goal are scattered."""
    model, data, hand = anatomy.model, anatomy.data, anatomy.hand
    body = min(anatomy.objects, key=lambda body: float(np.linalg.norm(data.xpos[body] - data.geom_xpos[hand])))
    spread = np.linalg.norm(data.xpos[body, :2] - data.xpos[anatomy.base, :2]) / 4
    return {"body": model.body(body).name or body, "hand": model.geom(hand).name or hand, "spread": spread}


def _literal(value: object, indent: int = 4) -> str:
    """Return a string, a number or a list of them as source. For these types, JSON is valid Python and YAML."""
    text = json.dumps(value, ensure_ascii=False)
    if len(text) < 100 - indent or not isinstance(value, list):
        return text
    lines, margin = [""], " " * indent
    for item in (f"{_literal(item)}, " for item in value):
        lines += [""] * (len(lines[-1] + item) > 112 - indent and bool(lines[-1]))
        lines[-1] += item
    return "[\n" + "".join(f"{margin}    {line.rstrip()}\n" for line in lines) + f"{margin}]"
