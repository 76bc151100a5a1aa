"""Proposes the parameters of a MuJoCo model that `rlcore init` lists, with ranges that suit the model's size."""

from typing import Any

import mujoco
import numpy as np

from rlcore.envs.physics.mjcf import actuators, pushes
from rlcore.envs.physics.mjcf.catalogue import Catalogue


def suggestions(catalogue: Catalogue) -> dict[str, tuple[dict[str, Any], str]]:
    """Return the model's parameters worth randomizing, most important first, as (config entry, comment) by path."""
    model: mujoco.MjModel = catalogue.model
    multiple = {"range": [0.7, 1.3], "relative": True}, "a multiple of the model's own values"
    has_servos = any(actuators.kp(model, index) for index in range(actuators.count(model)))
    strength = {"actuator.*.strength": ({"range": [0.7, 1.3]}, "a multiple of each motor's force")}
    found = dict.fromkeys(("body.*.mass", "friction", *["actuator.*.kp"] * has_servos), multiple) | strength
    found["joint.*.damping"] = multiple
    if (body := pushes.heaviest_moving_body(model)) is not None:
        name, mass = list(catalogue.names["body"])[body], float(model.body_subtreemass[model.body_rootid[body]])
        reach = _rounded(float(np.sqrt(model.body_inertia[body].max() / model.body_mass[body])) / 5)
        found |= {
            f"body.{name}.added_mass": ({"range": [0, _rounded(mass / 5)]}, "a payload, in kg"),
            f"body.{name}.push": ({"range": [0, _rounded(3 * mass)]}, "in N, for 0.2 s in every 2 s"),
            f"body.{name}.com_shift.x": ({"range": [-reach, reach]}, "moves its centre of mass, in m"),
        }
    others = "actuator.*.kv", "actuator.*.forcerange", "body.*.inertia", "joint.*.frictionloss"
    found |= dict.fromkeys((*others, "joint.*.armature", "joint.*.stiffness", "gravity"), multiple)
    return found | {"joint.*.offset": ({"range": [-0.02, 0.02], "each": True}, "calibration errors, in rad or m")}


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
