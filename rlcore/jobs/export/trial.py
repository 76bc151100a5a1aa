"""The trial that an export must pass: the file drives the robot in plain MuJoCo, as well as the policy does."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import cast

import mujoco
import numpy as np

from rlcore.config.run_config import RunConfig
from rlcore.envs.build import own_parameters
from rlcore.envs.groups import width_of
from rlcore.envs.make import time_limit
from rlcore.envs.physics.randomized import RandomizedEnv
from rlcore.envs.robots.robot import Robot, flat_observations
from rlcore.envs.robots.single import RobotEnv
from rlcore.envs.spaces import flatten, unflatten
from rlcore.errors import RunError
from rlcore.policies.actors import Actor, raw_view
from rlcore.policies.export.subject import Control
from rlcore.policies.observer import Spaces
from rlcore.policies.wiring import COMMAND, Recording, Wiring

EPISODES, MOST_STEPS = 4, 400
TOLERANCE = 1e-3  # of a recorded output, in halves of its range
SHORTFALL = 0.02  # the share of the return that a file may lack, beyond chance, since rounding changes a motion


class Bench:
    """One simulation of a run's robot at nominal physics, with the config's constants and without noise or latency."""

    def __init__(self, member: RandomizedEnv, constants: list[float], parameters: np.ndarray, spaces: Spaces) -> None:
        self._member, self._constants, self._parameters, self._spaces = member, constants, parameters, spaces
        self._env = cast(RobotEnv, member.env.unwrapped)
        self._steps = min(time_limit(member.env) or MOST_STEPS, MOST_STEPS)
        member.apply_values(constants)
        self.robot: Robot = self._env.robot
        self.model: mujoco.MjModel = self._env.model

    def _observation(self) -> np.ndarray:
        """Return what the task shows the policy now, flattened, and followed by the parameters."""
        whole, seen = self._env.observation_space, self._spaces.observation
        parts = unflatten(whole, flat_observations(self.robot, whole))
        return np.append(flatten(seen, parts)[0], self._parameters)

    def play(self, actor: Actor, seed: int) -> Iterator[tuple[np.ndarray, np.ndarray, float]]:
        """Yield the flattened observation, the action and the reward of each step of the policy in its own task."""
        self._member.reset(self._constants, seed)
        state, space = actor.initial_state(1), self._spaces.observation
        for step in range(self._steps):
            flat = self._observation()
            parts = unflatten(space, flat[None, : width_of(space)])
            view = raw_view(space, parts, np.array([step == 0]), None, self._parameters[None])
            actions, state = actor.act(view, state, None)
            _, reward, has_ended, *_ = self._member.env.step(actions[0])
            yield flat, actions[0], float(reward)
            if has_ended:
                return

    def drive(self, control: Control, wiring: Wiring, seed: int) -> float:
        """Return what an exported file earns in one episode.

        The loop knows only MuJoCo and the wiring. The task just places the robot, gives the commands and any input
        that is no on-board sensor, and counts the reward.
        """
        self._member.reset(self._constants, seed)
        model, data, robot, total = self.model, self._env.data, self.robot, 0.0
        for _ in range(self._steps):
            flat, sensed = self._observation(), _sensed(model, data, wiring)
            actions = control({x.name: sensed.get(x.name, flat[x.columns]) for x in wiring.inputs})
            robot.policy_actions[:] = actions * wiring.of_actions("gear")
            robot.control(robot.policy_actions.copy())
            self._env.step_physics(round(wiring.control_seconds / model.opt.timestep))
            if robot.fresh_kinematics:
                mujoco.mj_step1(model, data)
            has_ended = robot.terminated()[0]
            total += float(robot.reward(robot.policy_actions.copy())[0])
            robot.info()
            if has_ended:
                break
        return total


@contextmanager
def bench_for(config: RunConfig, spaces: Spaces) -> Iterator[Bench]:
    """Give the `with` block the bench of a config whose environment is a `Robot`."""
    constants = own_parameters(config.env, config.env.constants)
    member = RandomizedEnv(config.env, constants)
    with closing(member.env):
        yield Bench(member, [x.choices[0] for x in constants.values()], config.context_space().base(), spaces)


def _sensed(model: mujoco.MjModel, data: mujoco.MjData, wiring: Wiring) -> dict[str, np.ndarray]:
    """Return the readings of the on-board sensors, from the simulation's state and the names in the wiring."""
    readings, joints = {}, {model.joint(index).name or str(index): index for index in range(model.njnt)}
    for each in (x for x in wiring.inputs if x.is_standard):
        if each.name in ("joint_position", "joint_velocity"):
            field = "qpos" if each.name == "joint_position" else "qvel"
            readings[each.name] = np.array([getattr(data.joint(joints[name]), field)[0] for name in each.entries])
        elif each.name in ("gyro", "gravity") and (joint := wiring.actions[0].joint):
            base = data.joint(model.body_jntadr[model.body_rootid[model.jnt_bodyid[joints[joint]]]])
            mujoco.mju_quat2Mat(axes := np.zeros(9), base.qpos[3:])
            readings[each.name] = base.qvel[3:].copy() if each.name == "gyro" else -axes[6:]
    return readings


def recording_of(bench: Bench, actor: Actor, wiring: Wiring) -> Recording:
    """Return the policy's first steps in the episode, among a few, that begins with the largest command."""
    command, count, episodes = wiring.input(COMMAND), wiring.history_steps + 6, []
    for seed in range(EPISODES):
        episodes.append([step for step, _ in zip(bench.play(actor, seed), range(count), strict=False)])
    steps = max(episodes, key=lambda steps: np.abs(steps[0][0][command.columns]).min() if command else 0)
    flat, actions = (np.array([step[part] for step in steps]) for part in range(2))
    return Recording(
        inputs={x.name: flat[:, x.columns].tolist() for x in wiring.inputs},
        outputs=(actions / wiring.of_actions("gear")).tolist(),
        tolerance=float(f"{TOLERANCE * (wiring.of_actions('highest') - wiring.of_actions('lowest')).max() / 2:.1g}"),
    )


def require_as_good(bench: Bench, actor: Actor, wiring: Wiring, start: Callable[[], Control]) -> dict[str, float]:
    """Raise `RunError` unless the file repeats the recording, and earns what the policy does. Return both returns."""
    recording, control = wiring.recording, start()
    assert recording
    for step, expected in enumerate(recording.outputs):
        difference = np.abs(control({name: np.array(x[step]) for name, x in recording.inputs.items()}) - expected).max()
        if not difference <= recording.tolerance:
            raise RunError(
                f"In step {step + 1} the export differs from the policy by {difference:.2g}. Nothing was written."
            )
    own = np.array([sum(reward for *_, reward in bench.play(actor, seed)) for seed in range(EPISODES)])
    driven = np.array([bench.drive(start(), wiring, seed) for seed in range(EPISODES)])
    chance = 2 * np.std(own - driven, ddof=1) / np.sqrt(EPISODES)
    if not own.mean() - driven.mean() <= SHORTFALL * np.abs(own).mean() + chance:
        raise RunError(
            f"In plain MuJoCo the export returns {driven.mean():.4g}, but the policy returns {own.mean():.4g} in its "
            "task. The task may do something to the robot that a controller would not. Nothing was written."
        )
    return {"plain_return": float(driven.mean()), "own_return": float(own.mean())}
