"""Generates the config that fits a model to a log, for `rlcore init --logs`."""

import copy
import re
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from rlcore.config.logs import LogsConfig
from rlcore.envs.physics.mjcf import actuators, bodies, drives
from rlcore.envs.robots.model_edits import root_of
from rlcore.envs.robots.robot import edited_spec, servo_stiffnesses
from rlcore.envs.terms.anatomy import Anatomy
from rlcore.errors import InputError
from rlcore.fitting.logs.clock import spacing
from rlcore.fitting.logs.files import log_files, titles_in
from rlcore.fitting.logs.log import read_log
from rlcore.fitting.model_names import Part
from rlcore.jobs.starter import log_columns
from rlcore.jobs.starter.config_file import yaml_key
from rlcore.jobs.starter.edits import compiling, rounded
from rlcore.jobs.starter.log_columns import POSITION, TARGET, TORQUE, TORQUE_COMMAND, VELOCITY
from rlcore.jobs.starter.stance import LONG_TIMESTEP, allows_long_timestep
from rlcore.jobs.starter.task_file import render

MISSING = "FILL IN"
ALIKE = 10  # joints whose ranges differ by less than this factor share the widest
MOST_LISTED = 40
_TIME, _ENABLED = r"(?i)(t|time|timestamp|stamp)([ _(\[]+\w+[)\]]?)?", r"(?i)(torque|motors?)_?enabled?$"


class FitStarter(NamedTuple):
    """A generated config, and what the log holds."""

    text: str
    table: list[dict[str, Any]]
    """A row for each column that the config uses."""
    sentences: list[str]


def fit_config(
    xml: Path, reference: str, logs: Path, fixed_base: bool, kp: float | None, kv: float | None
) -> FitStarter:
    """Return the config that fits the model in `xml`, which it finds at `reference`, to a log like `logs`."""
    if kp is None and kv is not None:
        raise InputError("--kv: give --kp too.")
    log = log_files([logs])[0]
    model, edits = _as_logged(xml, fixed_base, None if kp is None else (kp, kv or 0.0))
    titles, joints = titles_in(log, "time"), [x for x in range(model.njnt) if model.jnt_type[x] in bodies.ONE_AXIS]
    driven = [actuators.driven_joint(model, x) for x in range(actuators.count(model))]
    section = _logs_section(model, joints, driven, titles, xml)
    time, named = section["time"], [*filter(None, section["state"]), *section["actions"]]
    used, sentences = [x for x in named if x != MISSING], []
    if unused := [x for x in titles if x not in (*used, time, section["enabled"])]:
        more = f", and {len(unused) - MOST_LISTED:,} more" * (len(unused) > MOST_LISTED)
        sentences.append(f"{log.name} also holds {', '.join(unused[:MOST_LISTED])}{more}.")
    if MISSING in (time, *named):
        sentences.append(f"Some columns could not be told by their titles. Replace each '{MISSING}' in the config.")
    if edits.get("free_base") is False:
        sentences.append("The base is taken to have been held as the model's first pose has it, with nothing touching.")
    if kp and kv is None:
        sentences.append("Without --kv, the fitted damping includes that of the servos.")
    text = render("fit.yaml", xml=reference, edits=edits, logs=section, **_unknowns(model, joints, driven))
    return FitStarter(text, _table(log, time, used, model) if used and time != MISSING else [], sentences)


def _logs_section(
    model: mujoco.MjModel, joints: list[int], driven: list[int | None], titles: list[str], xml: Path
) -> dict[str, Any]:
    """Return the config's `logs`. `joints` are the hinges and slides, and `driven` has each actuator's joint."""
    parts: dict[int | None, Part] = {
        joint: (model.joint(joint).name, *(model.actuator(i).name for i, x in enumerate(driven) if x == joint))
        for joint in joints
    }
    found = log_columns.columns_by_joint(titles, list(parts.values()))
    if any(joint in parts and (parts[joint], POSITION) not in found for joint in driven):
        # The log may count from 0 where the model counts from 1.
        found = {key: title for key, title in found.items() if not re.search(r"\d", key[0][0])}
    of_qpos = np.arange(model.njnt).repeat(np.diff(model.jnt_qposadr, append=model.nq)).tolist()
    positions = [found.get((parts.get(x, ()), POSITION), MISSING if x in driven else None) for x in of_qpos]
    velocities = [found.get((parts.get(x, ()), VELOCITY)) for x in model.dof_jntid.tolist()]
    actions = _action_columns(model, [parts.get(joint, ()) for joint in driven], found, xml)
    factors = zip(actions, _action_factors(model), strict=True)
    return {
        "time": next((x for x in titles if re.fullmatch(_TIME, x)), MISSING),
        "state": [*positions, *(velocities if any(velocities) else ())],
        "actions": actions,
        "enabled": next((x for x in titles if re.search(_ENABLED, x)), None),
        "units": {title: factor for title, factor in factors if factor != 1 and title != MISSING},
    }


def _as_logged(xml: Path, fixed_base: bool, gains: tuple[float, float] | None) -> tuple[mujoco.MjModel, dict[str, Any]]:
    """Return the model as it was while logged, and the `env.kwargs` that make it so."""
    is_urdf = xml.suffix.lower() == ".urdf"
    with compiling(xml):
        own = edited_spec(xml, None, None).compile()
        model = edited_spec(xml, False if fixed_base or is_urdf else None, gains).compile()
    was_free = int(mujoco.mjtJoint.mjJNT_FREE) in own.jnt_type[own.jnt_bodyid == root_of(own)]
    if was_free and not fixed_base:
        raise InputError(
            f"The base in {xml} is free. If it was held still while the log was recorded, add --fixed-base. To fit a "
            "robot that moves freely, write the `logs` section yourself, with the base's pose and velocity."
        )
    if not model.nu:
        raise InputError(f"{xml} has no actuators. Give the gains of the robot's position servos with --kp and --kv.")
    edits: dict[str, Any] = {"free_base": False} if fixed_base or is_urdf else {}
    edits |= {"lift": rounded(2 * own.stat.extent)} if was_free else {}
    edits |= {"servo_gains": list(gains)} if gains else {}
    pose = model.key_qpos[0] if model.nkey else model.qpos0
    aloft = copy.copy(model)
    aloft.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    if len(servo_stiffnesses(model)) == model.nv == model.nu and allows_long_timestep(Anatomy(aloft, pose)):
        edits["timestep"] = model.opt.timestep = LONG_TIMESTEP
    return model, edits


def _action_columns(
    model: mujoco.MjModel, parts: list[Part], found: dict[tuple[Part, str], str], xml: Path
) -> list[str]:
    if len(servo_stiffnesses(model)) == len(parts):
        return [found.get((part, TARGET), MISSING) for part in parts]
    if any((part, TARGET) in found for part in parts) and not any((part, TORQUE_COMMAND) in found for part in parts):
        raise InputError(
            f"The log seems to hold position targets, but the actuators in {xml} are no position servos. Give the "
            "gains of the robot's PD loop with --kp and --kv. If they are torques, put `torque` into their titles."
        )
    return [found.get((part, TORQUE_COMMAND)) or found.get((part, TORQUE), MISSING) for part in parts]


def _action_factors(model: mujoco.MjModel) -> list[float]:
    """Return each actuator's control for one unit of its joint's target or torque."""
    gears = [actuators.gear(model, x).own or 1.0 for x in range(actuators.count(model))]
    return [
        float(gear if actuators.kp(model, x) else 1 / (gear * (model.actuator_gainprm[x, 0] or 1)))
        for x, gear in enumerate(gears)
    ]


def _unknowns(model: mujoco.MjModel, joints: list[int], driven: list[int | None]) -> dict[str, Any]:
    """Return the ranges to search, which follow from each joint's inertia, gains and torque limit."""
    dofs, limits = model.jnt_dofadr[joints], [drives.force_limits(model, x) for x in range(len(driven))]
    inertia, torque, kv = model.dof_M0[dofs], np.zeros(len(joints)), np.zeros(len(joints))
    for actuator, (joint, limit) in enumerate(zip(driven, limits, strict=True)):
        if joint in joints:
            gear, place = abs(actuators.gear(model, actuator).own or 1), joints.index(joint)
            torque[place] = 0 if limit is None else gear * np.abs(limit).max()
            kv[place] = -model.actuator_biasprm[actuator, 2] * gear**2
    torque = np.where(torque > 0, torque, 300 * inertia)
    is_hinge = model.jnt_type[joints] == int(mujoco.mjtJoint.mjJNT_HINGE)
    ends = {
        "armature": 5 * inertia,
        "damping": np.max([5 * model.dof_damping[dofs], 2 * kv, 20 * inertia], 0),
        "frictionloss": np.maximum(5 * model.dof_frictionloss[dofs], torque / 12),
        "offset": np.where(is_hinge, 0.1, 0.009),
    }
    names, entries = [model.joint(x).name or x for x in joints], {}
    for what, highs in ends.items():
        own = {"*": highs.max()} if highs.max() < ALIKE * highs.min() else dict(zip(names, highs, strict=True))
        entries[what] = [
            (yaml_key(f"joint.{x}.{what}"), f"joint.{x}.{what}", high, x == "*") for x, high in own.items()
        ]
    gears = np.abs(model.actuator_gear[:, 0])
    return {
        "joints": entries,
        "delay": min(0.05, 100 * model.opt.timestep),
        "is_plain": all(
            actuators.is_affine(model, x) and driven.count(y) == 1 and y in joints for x, y in enumerate(driven)
        ),
        "torque": float(np.median(torque)),
        "force": float(np.median(torque) / np.median(gears)),
        "has_limits": all(limit is not None for limit in limits),
        "has_servos": all(drives.backlash(model, x) for x in range(len(driven))),
    }


def _table(path: Path, time: str, titles: list[str], model: mujoco.MjModel) -> list[dict[str, Any]]:
    as_they_are = dict.fromkeys(titles, 1.0)
    log = read_log(path, LogsConfig(time=time, state=tuple(titles), units=as_they_are), model.opt.timestep)
    return [
        {
            "column": title,
            "rows": int(known.sum()),
            "seconds": float(np.ptp(log.time[known])),
            "Hz": 1 / (spacing(log.time[known]) or np.inf),
            "lowest": float(column[known].min()),
            "highest": float(column[known].max()),
        }
        for title, column, known in zip(titles, log.states.T, ~np.isnan(log.states.T), strict=False)
    ]
