"""Generates the task that wires another trainer's policy as that trainer did, for `rlcore init --like`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from rlcore.envs.robots.model_edits import servo_joints
from rlcore.envs.robots.robot import edited_spec
from rlcore.envs.terms.anatomy import Anatomy
from rlcore.envs.terms.runner import READS, RunnerTerm
from rlcore.errors import InputError, describe, suggest
from rlcore.jobs.starter.edits import Edits, compiling
from rlcore.jobs.starter.stance import moved_onto_floor, stance_of
from rlcore.jobs.starter.task_file import EPISODE_SECONDS, render, top_speed
from rlcore.policies.foreign.deployments import Deployment, quadruped_sdk_order, read_deploy_yaml, read_mjlab_metadata
from rlcore.support.plugins import import_extra
from rlcore.support.yaml_file import read_yaml

LIMIT_SLACK = 0.05  # rad by which a default pose may pass a joint's limit before it shows a wrong order


class Imitation(NamedTuple):
    """A generated task for a policy from elsewhere."""

    source: str
    policy: Path | None
    """The policy's ONNX file, if it was found."""
    assumptions: list[str]
    """A sentence on each thing that the trainer's files do not say."""


def task_like(xml: Path, reference: str, like: Path, hertz: float | None) -> Imitation:
    """Return the task for the model in `xml` that suits `like`, which is a deploy.yaml or an ONNX file from mjlab.

    `reference` is the path by which the task finds the model, and `hertz` is the option --rate.
    """
    free_base = True if xml.suffix.lower() == ".urdf" else None
    with compiling(xml):
        anatomy, needs_floor, _ = stance_of(edited_spec(xml, free_base, (1.0, 0.0)))
    if anatomy.free_joint is None:
        raise InputError(f"--like is for a robot that walks, but the base in {xml} has no free joint.")
    model, joints = anatomy.model, [anatomy.joint_name(joint) for joint in servo_joints(anatomy.model)]
    deployment, policy, assumptions = _read(like, anatomy, joints)
    runner, seconds = deployment.runner, _control_seconds(deployment, hertz, like)
    if sorted(runner.joints) != sorted(joints):
        odd = next(
            name for name in (*runner.joints, *joints) if (runner.joints.count(name), joints.count(name)) != (1, 1)
        )
        raise InputError(
            f"{like} and {xml} must have the same driven joints, but '{odd}' differs. {suggest(odd, joints)}"
        )
    substeps = int(np.ceil(seconds / model.opt.timestep - 1e-6))
    if "base_lin_vel" in (term.name for term in runner.terms):
        assumptions.append("The policy sees its base's velocity, which no sensor gives. It gets the true one.")
    if not (commands := deployment.commands):
        speed = float(f"{top_speed(anatomy):.2g}")
        commands = [(-speed, speed), (-0.6 * speed, 0.6 * speed), (-1.0, 1.0)]
        assumptions.append(f"{like} does not say which commands it was trained for, so the task's limits are guesses.")
    sensors = ["gyro", "gravity", "joint_position", "joint_velocity", "command"]
    source = render(
        "like.py",
        xml=reference,
        edits=Edits(free_base),
        needs_floor=needs_floor,
        pose=_standing_pose(anatomy, dict(zip(runner.joints, runner.default, strict=True)), like),
        substeps=substeps,
        timestep=None if np.isclose(seconds / substeps, model.opt.timestep) else seconds / substeps,
        episode_steps=round(EPISODE_SECONDS / seconds),
        gains=np.transpose([deployment.gains[name] for name in joints]).tolist(),
        commands=np.round(commands, 4).tolist(),
        sensors=dict.fromkeys([*sensors, *filter(None, (READS[term.name] for term in runner.terms))]),
        runner=runner,
        terms=[(term.name, _unusual_settings(term)) for term in runner.terms],
    )
    return Imitation(source, policy, assumptions)


def _read(like: Path, anatomy: Anatomy, joints: list[str]) -> tuple[Deployment, Path | None, list[str]]:
    """Return what the trainer's files say, the policy's file, and what had to be assumed to read them."""
    if not like.exists():
        raise InputError(f"--like: there is no file {like}.")
    folder = like if like.is_dir() else like.parent / ".." if like.parent.name in ("", "..") else like.parent.parent
    settings, policy = folder / "params" / "deploy.yaml", folder / "exported" / "policy.onnx"
    if like.suffix.lower() == ".onnx":
        if not (like.resolve().parent.name == "exported" and settings.is_file()):
            return read_mjlab_metadata(_metadata(like), str(like)), like, []
        policy = like
    elif not like.is_dir():
        settings, beside = like, like.with_name("policy.onnx")
        policy = beside if beside.is_file() or like.resolve().parent.name != "params" else policy
    indices = servo_joints(anatomy.model)
    places = anatomy.in_base_frame(anatomy.data.xanchor[indices])
    order = quadruped_sdk_order([[indices.index(joint) for joint in limb] for limb in anatomy.limbs], places)
    rule = "front right, front left, rear right, rear left" if order else "that of the model's actuators, so check it"
    assumption = f"The SDK's order of motors is taken to be {rule}."
    deployment = read_deploy_yaml(
        read_yaml(settings, ignore_tags=True), [joints[x] for x in order or range(len(joints))]
    )
    return deployment, policy if policy.is_file() else None, [assumption]


def _metadata(path: Path) -> dict[str, str]:
    onnx = import_extra("onnx", "onnx")
    try:
        return {entry.key: entry.value for entry in onnx.load(path, load_external_data=False).metadata_props}
    except Exception as error:
        raise InputError(f"Cannot read {path} as ONNX ({describe(error)}).") from error


def _control_seconds(deployment: Deployment, hertz: float | None, like: Path) -> float:
    if hertz is not None and not 1 <= hertz <= 10_000:
        raise InputError(f"--rate must be from 1 to 10,000 Hz, not {hertz:g}.")
    if not deployment.seconds:
        if hertz is None:
            raise InputError(
                f"{like} does not say how often its policy runs. Give that, as in --rate 50 for mjlab's 50 Hz."
            )
        return 1 / hertz
    if hertz and not np.isclose(hertz * deployment.seconds, 1):
        raise InputError(
            f"--rate is {hertz:g} Hz, but the policy's files say {1 / deployment.seconds:g} Hz. Leave it out."
        )
    if not 1e-4 <= deployment.seconds <= 1:
        raise InputError(f"{like}: step_dt is {deployment.seconds:g}, which is no control period in seconds.")
    return deployment.seconds


def _standing_pose(anatomy: Anatomy, default: dict[str, float], like: Path) -> list[float]:
    """Return the `qpos` in which the robot stands on the floor in the policy's default pose."""
    model, pose = anatomy.model, anatomy.data.qpos.copy()
    for joint in anatomy.joints:
        angle, (lowest, highest) = default[name := anatomy.joint_name(joint)], model.jnt_range[joint]
        if model.jnt_limited[joint] and not lowest - LIMIT_SLACK <= angle <= highest + LIMIT_SLACK:
            raise InputError(
                f"{like} puts {name} at {angle:g} rad, outside its range of {lowest:.3g} to {highest:.3g}. It is for "
                "another robot, or the model's actuators are not in the order of the robot's SDK. Reorder them."
            )
        pose[model.jnt_qposadr[joint]] = angle
    return (moved_onto_floor(Anatomy(model, pose)).data.qpos.round(4) + 0).tolist()


def _unusual_settings(term: RunnerTerm) -> dict[str, object]:
    return {key: getattr(term, key) for key, usual in RunnerTerm._field_defaults.items() if getattr(term, key) != usual}
