"""Reads how another trainer wired its policy, from Unitree's deploy.yaml or from the metadata that mjlab writes."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, ValidationError

from rlcore.envs.terms.runner import READS, Runner, RunnerTerm
from rlcore.errors import InputError
from rlcore.support.settings import explain
from rlcore.support.yaml_file import Document

AXES = ("lin_vel_x", "lin_vel_y", "ang_vel_z")
MAX_HISTORY = 1000
_MJLAB_TERMS = {
    "joint_pos": "joint_pos_rel",
    "joint_vel": "joint_vel_rel",
    "actions": "last_action",
    "command": "velocity_commands",
}


class Deployment(NamedTuple):
    """What a trainer's files say about the robot that its policy expects."""

    runner: Runner
    gains: dict[str, tuple[float, float]]
    """Each joint's kp and kv."""
    seconds: float | None
    """The control period, if the files give it."""
    commands: list[tuple[float, float]] | None
    """The range of the forward, sideways and turning commands, if the files give them."""


class _Section(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


class _Term(_Section):
    params: dict[str, Any] | None = None
    clip: tuple[float, float] | None = None
    scale: list[float] | float | None = None
    history_length: int | None = Field(None, ge=0, le=MAX_HISTORY)


class _Action(_Section):
    clip: list[tuple[float, float]] | None = None
    scale: list[float] | float | None = None
    offset: list[float] | float | None = None
    joint_ids: Any = None


class _Ranges(_Section):
    lin_vel_x: tuple[float, float]
    lin_vel_y: tuple[float, float]
    ang_vel_z: tuple[float, float]


class _Command(_Section):
    ranges: _Ranges


class _Deploy(_Section):
    joint_ids_map: list[int]
    step_dt: PositiveFloat
    stiffness: list[PositiveFloat]
    damping: list[Annotated[float, Field(ge=0)]]
    default_joint_pos: list[float]
    commands: dict[str, _Command] = {}
    actions: dict[str, _Action]
    observations: dict[str, _Term | bool]


def quadruped_sdk_order(limbs: Sequence[Sequence[int]], places: np.ndarray) -> list[int] | None:
    """Return the joints of a quadruped in the order of Unitree's SDK, or None for a robot of another shape.

    That order is front right, front left, rear right and rear left, each from the hip to the knee. `limbs` lists each
    leg's joints, and `places` has every joint's forward, left and up.
    """
    if [len(limb) for limb in limbs] != [3] * 4:
        return None
    hips = places[[limb[0] for limb in limbs], :2]
    corners = ((hips - hips.mean(0)) * [-1, 1] > 0) @ [2, 1]
    return [joint for leg in np.argsort(corners) for joint in limbs[leg]] if len(set(corners)) == 4 else None


def read_deploy_yaml(document: Document, motors: Sequence[str]) -> Deployment:
    """Return what a deploy.yaml says. `motors` names the joint that each of the SDK's motors drives."""
    source = document.source
    try:
        deploy = _Deploy.model_validate(document.data)
    except ValidationError as error:
        raise InputError("\n".join(explain(error, _Deploy, (), document.locate))) from None
    if sorted(deploy.joint_ids_map) != list(range(len(motors))):
        raise InputError(
            f"{source}: joint_ids_map must list each of the model's {len(motors)} driven joints once, from 0 to "
            f"{len(motors) - 1}, but has {len(deploy.joint_ids_map)} entries: {deploy.joint_ids_map}."
        )
    if list(deploy.actions) != ["JointPositionAction"]:
        raise InputError(f"{source}: its only action must be JointPositionAction, not {', '.join(deploy.actions)}.")
    action, joints = deploy.actions["JointPositionAction"], [motors[motor] for motor in deploy.joint_ids_map]
    _require_all_joints(action.joint_ids, len(joints), f"{source}: its action")
    terms, switches = [], {name: x for name, x in deploy.observations.items() if isinstance(x, bool)}
    for name, term in deploy.observations.items():
        if isinstance(term, _Term):
            parameters, scale = term.params or {}, 1.0 if term.scale is None else term.scale
            chosen = parameters["asset_cfg"].get("joint_ids") if isinstance(parameters.get("asset_cfg"), dict) else None
            _require_all_joints(chosen, len(joints), f"{source}: its term {name}")
            terms.append(RunnerTerm(name, scale, term.clip, term.history_length or 1, parameters.get("period")))
        elif name not in ("use_gym_history", "scale_first"):
            raise InputError(f"{source}: rlcore does not know the switch '{name}' among its observations.")
    runner = Runner(
        joints,
        deploy.default_joint_pos,
        terms,
        1.0 if action.scale is None else action.scale,
        action.offset or 0.0,
        action.clip,
        switches.get("use_gym_history", False),
        switches.get("scale_first", False),
    )
    ranges = deploy.commands["base_velocity"].ranges if "base_velocity" in deploy.commands else None
    commands = [getattr(ranges, axis) for axis in AXES] if ranges else None
    gains = _gains(motors, deploy.stiffness, deploy.damping, source)
    return Deployment(_checked(runner, source), gains, deploy.step_dt, commands)


def _require_all_joints(chosen: Any, joints: int, subject: str) -> None:
    if isinstance(chosen, list) and chosen not in ([], list(range(joints)), [None] * 3):  # the last is a whole slice
        raise InputError(f"{subject} takes only some joints, or another order of them, which rlcore cannot wire.")


def read_mjlab_metadata(metadata: Mapping[str, str], source: str) -> Deployment:
    """Return what the metadata of an ONNX file from mjlab says. `source` names that file."""

    def listed(key: str) -> list[str]:
        if key not in metadata:
            raise InputError(f"{source} has no '{key}' in its metadata, as mjlab's have. Give its deploy.yaml instead.")
        return [cell.strip() for cell in metadata[key].split(",")]

    def numbers(key: str, cells: list[str] | None = None) -> list[float]:
        texts = listed(key) if cells is None else cells
        try:
            return [float(text) for text in texts]
        except ValueError:
            raise InputError(f"{source}: its metadata '{key}' must hold numbers: {metadata[key][:80]}") from None

    def of_terms(what: str) -> list[list[float]]:
        cells = listed(key) if (key := f"observation_terms_{what}") in metadata else [""] * len(names)
        if len(cells) != len(names):
            raise InputError(f"{source}: its metadata '{key}' has {len(cells)} entries for {len(names)} terms.")
        return [[] if cell in ("", "None") else numbers(key, cell.split(";")) for cell in cells]

    joints, names, default = listed("joint_names"), listed("observation_names"), numbers("default_joint_pos")
    terms = []
    for name, scale, clip, history in zip(names, *map(of_terms, ("scale", "clip", "history_length")), strict=True):
        if not 0 <= (frames := max(history, default=1)) <= MAX_HISTORY or len(clip) not in (0, 2):
            raise InputError(f"{source}: its metadata gives the term {name} the history {history} and the clip {clip}.")
        ends = np.nan_to_num(clip, posinf=1e30, neginf=-1e30).tolist() if np.isfinite(clip).any() else None
        terms.append(RunnerTerm(_MJLAB_TERMS.get(name, name), scale or 1.0, ends, int(frames) or 1))
    runner = _checked(Runner(joints, default, terms, numbers("action_scale"), default), source)
    return Deployment(runner, _gains(joints, numbers("joint_stiffness"), numbers("joint_damping"), source), None, None)


def _gains(joints: Sequence[str], kp: list[float], kv: list[float], source: str) -> dict[str, tuple[float, float]]:
    if not len(joints) == len(kp) == len(kv):
        raise InputError(f"{source} has {len(kp)} stiffnesses and {len(kv)} dampings for {len(joints)} joints.")
    return dict(zip(joints, zip(kp, kv, strict=True), strict=True))


def _checked(runner: Runner, source: str) -> Runner:
    """Return `runner` with each uniform scale as one number, or raise `InputError` if its parts do not fit together."""

    def fitted(values: Any, size: int, what: str) -> Any:
        if np.size(values) not in (1, size) or not np.isfinite(values).all():
            raise InputError(f"{source}: {what} must be {size} finite numbers, but has {np.size(values)} entries.")
        return values if np.ptp(values) else float(np.ravel(values)[0])

    for term in runner.terms:
        if term.name not in READS:
            raise InputError(
                f"{source}: its policy sees the term '{term.name}', but rlcore can only wire {', '.join(READS)}."
            )
        if term.name == "gait_phase" and not (isinstance(term.period, int | float) and 0 < term.period < np.inf):
            raise InputError(f"{source}: the term gait_phase needs a `period` in seconds.")
    if not runner.terms or (runner.frame_by_frame and len({term.history for term in runner.terms}) > 1):
        raise InputError(f"{source}: it must list observation terms, which under use_gym_history share one history.")
    joints = len(runner.joints)
    if {len(runner.default), len(runner.action_clip or runner.default)} != {joints}:
        raise InputError(f"{source}: its default pose, and any clip of the actions, must cover all {joints} joints.")
    fitted(runner.default, joints, "the default pose")
    return runner._replace(
        terms=[x._replace(scale=fitted(x.scale, runner.size_of(x), f"the scale of {x.name}")) for x in runner.terms],
        action_scale=fitted(runner.action_scale, joints, "the actions' scale"),
        action_offset=fitted(runner.action_offset, joints, "the actions' offset"),
    )
