"""Reads from a run's task how its policy is connected to the robot, and records how the two behave together."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.diagnosis.motion import fit_motion
from rlcore.envs.groups import leaf_columns, width_of
from rlcore.envs.physics.mjcf import actuators, bodies
from rlcore.envs.robots.robot import Robot, servo_stiffnesses
from rlcore.envs.spaces import ActionMap, flatten
from rlcore.envs.terms import Command, ComposedRobot, Joystick, observations
from rlcore.envs.terms.anatomy import Anatomy
from rlcore.policies.actors import Actor
from rlcore.policies.observer import Spaces
from rlcore.policies.wiring import CLOCK, COMMAND, PARAMETERS, Action, Clock, Input, Wiring
from rlcore.support.seeds import stage_rng

SURVEYED_EPISODES, SURVEYED_STEPS = 32, 400
SHAKE = 0.5  # the most noise on the actions of the episodes that show a robot in trouble, in halves of their range
_OF_A_SLIDE = {"rad": "m", "rad/s": "m/s", "N m": "N"}


def wiring_of(robot: Robot, model: mujoco.MjModel, spaces: Spaces, parameters: list[str]) -> Wiring:
    """Return the wiring of a policy that acts in `spaces` and sees `parameters`. `model` has the config's constants."""
    anatomy = Anatomy(model, robot.home)
    terms = {term.__name__: term for term in robot.actor_sees} if isinstance(robot, ComposedRobot) else {}
    leaves = leaf_columns(spaces.observation) or {"observations": range(width_of(spaces.observation))}
    inputs = [_input(name, columns, terms.get(name), robot, anatomy) for name, columns in leaves.items()]
    if parameters:
        start = width_of(spaces.observation)
        inputs.append(Input(name=PARAMETERS, size=len(parameters), entries=parameters, start=start))
    standard, clock, joystick = {x.name: x for x in inputs if x.is_standard}, None, None
    if isinstance(robot, ComposedRobot) and COMMAND in standard:
        joystick = robot.command.ranges.tolist() if isinstance(robot.command, Joystick) else None
        if CLOCK in standard and type(robot.command).asks_for_motion is Command.asks_for_motion:
            clock = Clock(hertz=robot.feet.gait.hertz, start=standard[CLOCK].start)
            inputs.remove(standard[CLOCK])
    return Wiring(
        control_seconds=round(model.opt.timestep * robot.substeps, 12),
        inputs=inputs,
        actions=_actions(robot, anatomy, ActionMap(spaces.action)),
        clock=clock,
        history_steps=spaces.history,
        joystick=joystick,
    )


def _input(name: str, columns: range, term: Any, robot: Any, anatomy: Anatomy) -> Input:
    stating = robot.command if term is observations.command else term
    unit, frame = getattr(stating, "unit", None), getattr(stating, "frame", None)
    joints = [anatomy.joint_name(joint) for joint in anatomy.joints]
    if frame == "joints" and unit in _OF_A_SLIDE:
        slides = anatomy.model.jnt_type[anatomy.joints] == int(mujoco.mjtJoint.mjJNT_SLIDE)
        units = [_OF_A_SLIDE[unit] if is_slide else unit for is_slide in slides]
        unit = ", ".join(units if len(set(units)) > 1 else units[:1])
    named = getattr(stating, "entries", None) or {"joints": joints, "base": "xyz", "world": "xyz"}.get(frame or "", ())
    return Input(
        name=name,
        size=len(columns),
        unit=unit,
        frame=frame,
        entries=list(named[: len(columns)] if len(named) >= len(columns) else map(str, range(len(columns)))),
        start=columns.start,
        is_standard=term is not None and term is getattr(observations, name, None),
    )


def _actions(robot: Robot, anatomy: Anatomy, layout: ActionMap) -> list[Action]:
    model, limbs = anatomy.model, {joint: number for number, limb in enumerate(anatomy.limbs) for joint in limb}
    is_direct = type(robot).control is Robot.control and layout.size == actuators.count(model)
    stiffnesses = servo_stiffnesses(model) if is_direct else np.zeros(0)
    actions = []
    for index, (lowest, highest) in enumerate(zip(layout.low.tolist(), layout.high.tolist(), strict=True)):
        facts: dict[str, Any] = {"default": min(max(0.0, lowest), highest), "lowest": lowest, "highest": highest}
        joint = actuators.driven_joint(model, index) if is_direct else None
        if joint is not None and model.jnt_type[joint] in bodies.ONE_AXIS:
            gear, slides = model.actuator_gear[index, 0], model.jnt_type[joint] == int(mujoco.mjtJoint.mjJNT_SLIDE)
            facts |= {
                "joint": anatomy.joint_name(joint),
                "limb": limbs[joint],
                "place": anatomy.in_base_frame(anatomy.data.xanchor[joint] - anatomy.data.xpos[anatomy.base]).round(4),
                "axis": anatomy.in_base_frame(anatomy.data.xaxis[joint]).round(4),
            }
            if model.actuator_forcelimited[index]:
                facts["torque_limit"] = np.abs(gear * model.actuator_forcerange[index]).max()
            if len(stiffnesses) == layout.size:
                facts["lowest"], facts["highest"] = sorted([lowest / gear, highest / gear])
                facts |= {"unit": "m" if slides else "rad", "default": robot.home[model.jnt_qposadr[joint]]}
                facts |= {"gear": gear, "kp": stiffnesses[index], "kv": 0 - model.actuator_biasprm[index, 2] * gear**2}
            elif not (
                model.actuator_biastype[index] or model.actuator_gaintype[index] or model.actuator_dyntype[index]
            ):
                factor, force = gear * model.actuator_gainprm[index, 0], "N" if slides else "N m"
                facts["unit"] = force if factor == 1 else f"{factor:g} {force}"
        actions.append(Action(**facts))
    return actions


def surveyed(wiring: Wiring, config: RunConfig, actor: Actor) -> Wiring:
    """Return `wiring` with the range of each input, and a model of the robot's motion, from episodes on the target.

    The policy explores as it did in training. In a second set of episodes its actions are shaken, so that the model
    also knows a robot that stumbles.
    """
    with config.simulator() as simulator:
        usual, shaken = (_episodes(simulator, actor, shake) for shake in (0.0, SHAKE))
    seen = np.vstack([flat for flat, _ in usual])
    ends = np.column_stack([seen.min(0), seen.max(0)]).round(4)
    if wiring.joystick and (command := wiring.input(COMMAND)):
        ends[command.columns] = wiring.joystick
    inputs = [x.model_copy(update={"seen": [*map(tuple, ends[x.columns].tolist())]}) for x in wiring.inputs]
    motion: Mapping[str, np.ndarray] = fit_motion(
        wiring, [(flat, actions / wiring.of_actions("gear")) for flat, actions in (*usual, *shaken)]
    )
    stored = {name: [[float(f"{x:.6g}") for x in row] for row in table] for name, table in motion.items()}
    return wiring.model_copy(update={"inputs": inputs, "motion": stored})


def _episodes(simulator: Any, actor: Actor, shake: float) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each episode's flattened observations and its actions."""
    space, rng, count = simulator.context_space, stage_rng(0, "self-test"), SURVEYED_EPISODES
    steps: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    script = space.values(space.draw_target(count, rng)), np.arange(count)
    with simulator.collector(count, None, rng, script=script) as collector:
        collector.start(count)
        state, layout = actor.initial_state(count), ActionMap(collector.batch.action_space)
        while collector.running.any() and len(steps) < SURVEYED_STEPS:
            view = collector.view
            actions, state = actor.act(view, state, rng)
            noise = rng.normal(size=actions.shape) * layout.scale * np.linspace(0, shake, count)[:, None]
            actions = (actions + noise).clip(layout.low, layout.high).astype(actions.dtype)
            flat = flatten(collector.batch.observation_space, view.observations)
            steps.append((np.hstack([flat, script[0]]), actions, collector.running.copy()))
            collector.step(actions)
    flats, taken, running = map(np.array, zip(*steps, strict=True))
    return [(flats[running[:, row], row], taken[running[:, row], row]) for row in range(count)]
